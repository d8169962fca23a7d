//! Seals the secrets that Postgres holds.

use anyhow::{Context, bail};
use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use davit_model::Secret;

const FORMAT: u8 = 1;

pub struct MasterKey {
    cipher: RandomizedNonceKey,
    fingerprints: hmac::Key,
}

impl MasterKey {
    pub(crate) fn new(hex: &str) -> anyhow::Result<Self> {
        let key: [u8; 32] = hex::FromHex::from_hex(hex)?;
        let subkey = |purpose: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), purpose.as_bytes());
        Ok(Self {
            cipher: RandomizedNonceKey::new(&AES_256_GCM, subkey("seal").as_ref())?,
            fingerprints: hmac::Key::new(hmac::HMAC_SHA256, subkey("fingerprint").as_ref()),
        })
    }

    /// The format's version, a nonce, then the ciphertext with its tag.
    pub fn seal(&self, secret: &Secret) -> anyhow::Result<Vec<u8>> {
        let mut text = secret.expose().as_bytes().to_vec();
        let nonce = self.cipher.seal_in_place_append_tag(Aad::from([FORMAT]), &mut text)?;
        Ok([&[FORMAT][..], nonce.as_ref(), &text].concat())
    }

    pub fn open(&self, sealed: &[u8]) -> anyhow::Result<Secret> {
        let Some((&[FORMAT, ref nonce @ ..], text)) = sealed.split_at_checked(1 + NONCE_LEN) else {
            bail!("a stored secret has an unknown format");
        };
        let mut text = text.to_vec();
        let opened =
            self.cipher.open_in_place(Nonce::try_assume_unique_for_key(nonce)?, Aad::from([FORMAT]), &mut text);
        let opened = opened.context("a stored secret was sealed under another master key")?;
        Ok(Secret::new(std::str::from_utf8(opened)?))
    }

    /// Tells whether two requests were the same, without letting anyone test guesses of the passwords in them.
    pub fn fingerprint(&self, bytes: &[u8]) -> Vec<u8> {
        hmac::sign(&self.fingerprints, bytes).as_ref().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_opens_a_secret() {
        let (ours, theirs) = (MasterKey::new(&"01".repeat(32)).unwrap(), MasterKey::new(&"02".repeat(32)).unwrap());
        let sealed = ours.seal(&Secret::new("pässword")).unwrap();
        assert_eq!(ours.open(&sealed).unwrap().expose(), "pässword");
        assert!(theirs.open(&sealed).is_err());
        assert!(ours.open(&sealed[..5]).is_err());
    }
}
