//! Issues certificates. Only workers' are good for client authentication, so only workers can command an agent.

use std::net::IpAddr;

use davit_model::{HostName, MemberId, Secret, agent};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SubjectPublicKeyInfo,
};
use time::{Duration, OffsetDateTime};

const LIFETIME: Duration = Duration::days(3650);

/// A certificate and its private key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A day's grace for hosts whose clocks are behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = OffsetDateTime::now_utc() + LIFETIME;
    Ok(params)
}

pub(crate) fn new_authority() -> anyhow::Result<Identity> {
    let key = KeyPair::generate()?;
    let mut params = params("Davit authority", Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(Identity { certificate: params.self_signed(&key)?.pem(), key: Secret::new(key.serialize_pem()) })
}

/// A private key and its public half, in PEM.
pub fn new_key() -> anyhow::Result<(Secret, String)> {
    let key = KeyPair::generate()?;
    Ok((Secret::new(key.serialize_pem()), key.public_key_pem()))
}

impl Authority {
    pub(crate) fn new(certificate: String, key: &str) -> anyhow::Result<Self> {
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(key)?)?, certificate })
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    pub fn worker(&self) -> anyhow::Result<Identity> {
        self.identity(params("Davit worker", Vec::new())?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Valid for every name that can lead to the member.
    pub fn member(&self, domain: &str, member: MemberId, address: IpAddr) -> anyhow::Result<Identity> {
        let names =
            vec![format!("rw.{domain}"), format!("ro.{domain}"), format!("{member}.{domain}"), address.to_string()];
        self.identity(params("Davit member", names)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// The agent made its key itself, and keeps the private half.
    pub fn agent(&self, host: &HostName, public_key: &str) -> anyhow::Result<String> {
        let params = params("Davit agent", vec![agent::certificate_name(host)])?;
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth, &SubjectPublicKeyInfo::from_pem(public_key)?)
    }

    fn identity(&self, params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> anyhow::Result<Identity> {
        let key = KeyPair::generate()?;
        Ok(Identity { certificate: self.sign(params, purpose, &key)?, key: Secret::new(key.serialize_pem()) })
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> anyhow::Result<String> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}
