//! MySQL's sets of global transaction ids.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Who issued a transaction: a server, and a tag that is empty unless the client chose one.
pub type GtidSource = (Uuid, String);

/// For each source, sorted inclusive ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet(BTreeMap<GtidSource, Vec<(u64, u64)>>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not part of a GTID set")]
pub struct BadGtidSet(String);

impl GtidSet {
    pub fn insert(&mut self, source: GtidSource, (mut first, mut last): (u64, u64)) {
        let ranges = self.0.entry(source).or_default();
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
        if from < to {
            first = first.min(ranges[from].0);
            last = last.max(ranges[to - 1].1);
        }
        ranges.splice(from..to, [(first, last)]);
    }

    pub fn union(mut self, other: &Self) -> Self {
        for (source, ranges) in &other.0 {
            for &range in ranges {
                self.insert(source.clone(), range);
            }
        }
        self
    }

    pub fn issued_by(mut self, server: Uuid) -> Self {
        self.0.retain(|source, _| source.0 == server);
        self
    }

    /// How many of `other`'s transactions this set does not have.
    pub fn lacks(&self, other: &Self) -> u64 {
        let lacking = |source: &GtidSource, &(first, last): &(u64, u64)| {
            let ours = self.0.get(source).into_iter().flatten();
            let shared: u64 = ours.map(|ours| (ours.1.min(last) + 1).saturating_sub(ours.0.max(first))).sum();
            last - first + 1 - shared
        };
        other.0.iter().flat_map(|(source, ranges)| ranges.iter().map(move |range| lacking(source, range))).sum()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.lacks(other) == 0
    }
}

impl FromStr for GtidSet {
    type Err = BadGtidSet;

    /// Also reads `gtid_owned`, in which a `#thread` follows each number.
    fn from_str(text: &str) -> Result<Self, BadGtidSet> {
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let bad = || BadGtidSet(entry.to_owned());
            let mut parts = entry.split(':');
            let server: Uuid = parts.next().and_then(|server| server.parse().ok()).ok_or_else(bad)?;
            let mut tag = String::new();
            for part in parts {
                if part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                    tag = part.to_ascii_lowercase();
                    continue;
                }
                let range = part.split_once('#').map_or(part, |(range, _thread)| range);
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                match (first.parse::<u64>(), last.parse::<u64>()) {
                    (Ok(first), Ok(last)) if first <= last && last <= i64::MAX as u64 => {
                        set.insert((server, tag.clone()), (first, last));
                    }
                    _ => return Err(bad()),
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((server, tag), ranges)) in self.0.iter().enumerate() {
            write!(f, "{}{server}", if index == 0 { "" } else { "," })?;
            if !tag.is_empty() {
                write!(f, ":{tag}")?;
            }
            for (first, last) in ranges {
                write!(f, ":{first}-{last}")?;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for GtidSet {
    type Error = BadGtidSet;

    fn try_from(text: String) -> Result<Self, BadGtidSet> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(ranges: &str) -> GtidSet {
        format!("{A}:{ranges}").parse().unwrap()
    }

    #[test]
    fn a_tag_makes_another_source() {
        assert!(set("1-5:batch:1-2").contains(&set("batch:2")));
        assert!(!set("1-5").contains(&set("batch:2")));
    }

    #[test]
    fn reads_what_the_server_prints() {
        assert_eq!(set("4#12:5#13"), set("4-5"));
        assert_eq!(format!("{A}:1,\n{}:2", A.to_uppercase()).parse::<GtidSet>().unwrap(), set("1-2"));
        assert!("nonsense:1".parse::<GtidSet>().is_err());
        assert!(format!("{A}:5-1").parse::<GtidSet>().is_err());
    }

    fn both_forms() -> impl Strategy<Value = (GtidSet, BTreeSet<(u128, u64)>)> {
        prop::collection::vec((0..2u128, 1..30u64, 0..6u64), 0..8).prop_map(|ranges| {
            let (mut set, mut plain) = (GtidSet::default(), BTreeSet::new());
            for (server, first, more) in ranges {
                set.insert((Uuid::from_u128(server), String::new()), (first, first + more));
                plain.extend((first..=first + more).map(|number| (server, number)));
            }
            (set, plain)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_plain_set((a, plain_a) in both_forms(), (b, plain_b) in both_forms()) {
            prop_assert_eq!(a.lacks(&b), plain_b.difference(&plain_a).count() as u64);
            prop_assert_eq!(a.clone().union(&b), b.clone().union(&a));
            prop_assert_eq!(GtidSet::default().lacks(&a.clone().union(&b)), plain_a.union(&plain_b).count() as u64);
            prop_assert_eq!(a.to_string().parse::<GtidSet>().unwrap(), a);
        }
    }
}
