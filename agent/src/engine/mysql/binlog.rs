//! Reads the binlog of a server that crashed, to find where it can be cut.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use davit_model::{GtidSet, Position};
use mysql_common::binlog::{
    EventStreamReader,
    consts::{BinlogChecksumAlg, BinlogVersion, EventFlags, EventType},
    events::{Event, EventData, TransactionPayloadEvent},
};
use uuid::Uuid;

const MAGIC: &[u8; 4] = b"\xfebin";
const HEADER: usize = 19;

#[derive(Debug, PartialEq, Eq)]
pub struct Cut {
    /// How many bytes stay.
    pub length: u64,
    /// The whole transactions that go.
    pub transactions: u64,
    /// Everything in this file before the cut, and in the files before it.
    pub kept: GtidSet,
}

/// How far the transaction that is being read has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Between,
    Announced,
    Begun,
}

/// None at the end of what was written whole: the end of the file, a torn event, or zero fill.
fn next_event(file: &mut impl BufRead, reader: &mut EventStreamReader) -> Result<Option<Event>> {
    let mut bytes = Vec::new();
    file.take(HEADER as u64).read_to_end(&mut bytes)?;
    let size = bytes.get(9..13).and_then(|size| size.try_into().ok()).map_or(0, u32::from_le_bytes) as usize;
    if bytes.len() < HEADER || size < HEADER + 4 {
        return Ok(None);
    }
    file.take((size - HEADER) as u64).read_to_end(&mut bytes)?;
    if bytes.len() < size {
        return Ok(None);
    }
    Ok(reader.read(&bytes[..])?)
}

fn is_whole(event: &Event) -> bool {
    event.checksum() == Some(event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32).to_le_bytes())
}

/// Accepts only what InnoDB alone can roll back: BEGIN, row changes, and an XID.
fn advance(progress: Progress, event: &Event) -> Result<Progress> {
    Ok(match (progress, event.read_data()?) {
        (Progress::Announced, Some(EventData::QueryEvent(query))) if query.query_raw() == b"BEGIN" => Progress::Begun,
        (Progress::Announced, Some(EventData::TransactionPayloadEvent(payload))) => compressed(&payload)?,
        (
            Progress::Begun,
            Some(EventData::TableMapEvent(_) | EventData::RowsEvent(_) | EventData::RowsQueryEvent(_)),
        ) => Progress::Begun,
        (Progress::Begun, Some(EventData::XidEvent(_))) => Progress::Between,
        _ => bail!("what the primary lacks is not only changes to rows of InnoDB tables"),
    })
}

fn compressed(payload: &TransactionPayloadEvent) -> Result<Progress> {
    let (mut events, mut reader) = (payload.decompressed()?, EventStreamReader::new(BinlogVersion::Version4));
    let mut progress = Progress::Announced;
    while let Some(event) = reader.read_decompressed(&mut events)? {
        progress = advance(progress, &event)?;
    }
    ensure!(progress == Progress::Between, "a compressed transaction does not end in an XID");
    Ok(progress)
}

/// Finds the first transaction that `primary` lacks. None if there is none.
pub fn find_cut(mut file: impl BufRead, primary: &Position) -> Result<Option<Cut>> {
    let mut magic = [0; 4];
    file.read_exact(&mut magic)?;
    ensure!(&magic == MAGIC, "the last binlog is not one");
    let mut reader = EventStreamReader::new(BinlogVersion::Version4);
    let format = next_event(&mut file, &mut reader)?.context("the last binlog is empty")?;
    ensure!(
        format.header().flags().contains(EventFlags::LOG_EVENT_BINLOG_IN_USE_F),
        "the last binlog was closed cleanly"
    );
    let previous =
        next_event(&mut file, &mut reader)?.filter(is_whole).context("the last binlog has no Previous_gtids")?;
    let Some(EventData::PreviousGtidsEvent(earlier)) = previous.read_data()? else {
        bail!("the last binlog has no Previous_gtids")
    };

    let mut kept = GtidSet::default();
    for sid in earlier.sids() {
        let source = (Uuid::from_bytes(sid.uuid()), sid.tag().map(|tag| tag.to_string()).unwrap_or_default());
        sid.intervals().iter().for_each(|range| kept.insert(source.clone(), (range.start(), range.end() - 1)));
    }
    ensure!(primary.contains(&Position::Gtids(kept.clone())), "what the primary lacks begins in an earlier binlog");

    let mut offset = u64::from(4 + format.header().event_size() + previous.header().event_size());
    let (mut cut_at, mut transactions, mut progress) = (None, 0, Progress::Between);
    while let Some(event) = next_event(&mut file, &mut reader)? {
        let announces =
            matches!(event.header().event_type(), Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT));
        if (announces || cut_at.is_some()) && !is_whole(&event) {
            break;
        }
        if let Some(EventData::GtidEvent(gtid)) = announces.then(|| event.read_data()).transpose()?.flatten() {
            let mut one = GtidSet::default();
            one.insert(
                (Uuid::from_bytes(gtid.sid()), gtid.tag().map(|tag| tag.to_string()).unwrap_or_default()),
                (gtid.gno(), gtid.gno()),
            );
            if primary.contains(&Position::Gtids(one.clone())) {
                ensure!(cut_at.is_none(), "the primary has a transaction that comes after one that it lacks");
                kept = kept.union(&one);
            } else {
                ensure!(progress == Progress::Between, "a transaction that the primary lacks does not end in an XID");
                (cut_at, progress) = (cut_at.or(Some(offset)), Progress::Announced);
            }
        } else if cut_at.is_some() {
            progress = advance(progress, &event)?;
            transactions += u64::from(progress == Progress::Between);
        }
        offset += u64::from(event.header().event_size());
    }
    // Recovery drops a torn transaction by itself.
    Ok(cut_at.filter(|_| transactions > 0).map(|length| Cut { length, transactions, kept }))
}
