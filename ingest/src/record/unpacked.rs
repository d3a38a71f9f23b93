//! What becomes of a record before it is parsed.

use crate::record::record_error::RecordError;

/// Returns the schema's id and the payload, if `bytes` are in Confluent's wire format.
pub(crate) fn framed(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let ([0, id @ ..], payload) = bytes.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes(*id), payload))
}

#[derive(Default)]
pub(crate) enum Unpacked {
    /// It is parsed as it came.
    #[default]
    Same,
    /// This text is parsed in its place.
    Text(Vec<u8>),
    /// It is a bad record, whose bytes are kept.
    Bad(RecordError),
    /// It is a bad record that may hold a value to hide, so its bytes are never shown or stored.
    Hidden(RecordError),
}

/// What has become of each of some records. It is empty if all are parsed as they came.
#[derive(Default)]
pub(crate) struct UnpackedRecords(pub(crate) Vec<Unpacked>);

impl UnpackedRecords {
    pub(crate) fn raw<'a>(&'a self, record: usize, given: &'a [u8]) -> &'a [u8] {
        match self.0.get(record) {
            Some(Unpacked::Text(text)) => text,
            Some(Unpacked::Hidden(_)) => b"?",
            _ => given,
        }
    }

    pub(crate) fn fault(&self, record: u64) -> Option<&RecordError> {
        match self.0.get(record as usize)? {
            Unpacked::Bad(fault) | Unpacked::Hidden(fault) => Some(fault),
            _ => None,
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let text = |it: &Unpacked| if let Unpacked::Text(text) = it { text.capacity() } else { 0 };
        size_of_val(&self.0[..]) + self.0.iter().map(text).sum::<usize>()
    }
}
