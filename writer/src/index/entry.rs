//! An entry of the index, and its encoding.

use weir_table::{Kind, Version};

pub(super) const GROUP_MAX: u32 = u32::MAX >> FLAG_BITS;

const FLAG_BITS: u32 = 2;
const MAY_BE_DELETED: u32 = 1;
const HAS_TIME: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry<'a> {
    /// The only file group that can have a row of the key.
    pub(super) group: u32,
    /// Whether the key's last change was a delete, so that the group may have no row of it.
    pub(super) may_be_deleted: bool,
    /// When the key last changed, in seconds since 1970, or 0 if entries do not expire.
    pub(super) touched: u32,
    /// The winning change's ordering values, as bytes that sort the same way. If empty, any row
    /// wins.
    pub(super) ordering: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Empty bytes mean that there is no entry.
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let number = |bytes: &'a [u8]| {
            bytes.split_first_chunk().map(|(it, rest)| (u32::from_le_bytes(*it), rest))
        };
        let (head, rest) = number(bytes)?;
        let (touched, ordering) = if head & HAS_TIME == 0 { (0, rest) } else { number(rest)? };
        Some(Self {
            group: head >> FLAG_BITS,
            may_be_deleted: head & MAY_BE_DELETED != 0,
            touched,
            ordering,
        })
    }

    /// The version of the key's last winner, as far as the index knows it.
    pub(super) fn version(self) -> Version<'a> {
        Version { kind: Kind::UPSERT, ordering: self.ordering }
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        let flags = (u32::from(self.may_be_deleted) * MAY_BE_DELETED)
            | (u32::from(self.touched > 0) * HAS_TIME);
        out.extend((self.group << FLAG_BITS | flags).to_le_bytes());
        if self.touched > 0 {
            out.extend(self.touched.to_le_bytes());
        }
        if !self.ordering.is_empty() {
            out.extend_from_slice(self.ordering);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        ArrayRef, BinaryArray, Float64Array, Int64Array, StringArray, UInt16Array, UInt32Array,
    };
    use arrow::datatypes::Field;
    use weir_table::{Layout, Orderings};

    use super::*;

    /// Arrow does not keep its row format stable. If this test fails, raise the version of the
    /// cache.
    #[test]
    fn the_format_of_an_entry() {
        let values: [ArrayRef; 3] = [
            Arc::new(Int64Array::from(vec![-2])),
            Arc::new(StringArray::from(vec!["ab"])),
            Arc::new(Float64Array::from(vec![1.0])),
        ];
        let names = ["n", "s", "x"].map(str::to_owned);
        let fields = names
            .iter()
            .zip(&values)
            .map(|(name, it)| Arc::new(Field::new(name, it.data_type().clone(), true)));
        let layout = Layout::new(fields, &names);
        let own: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from(vec![0])),
            Arc::new(BinaryArray::new_repeated([], 1)),
            Arc::new(UInt16Array::from(vec![0])),
        ];
        let orderings = Orderings::of(&layout.batch(own, values).unwrap(), &layout).unwrap();
        let (entry, mut bytes) = (
            Entry {
                group: 3,
                may_be_deleted: true,
                touched: 258,
                ordering: orderings.version(0, Kind::DELETE).ordering,
            },
            Vec::new(),
        );
        entry.encode(&mut bytes);

        let stored = b"\x0f\0\0\0\x02\x01\0\0\x01\x7f\xff\xff\xff\xff\xff\xff\xfe\x02ab\0\0\0\0\0\0\x02\x01\xbf\xf0\0\0\0\0\0\0";
        assert_eq!((&bytes[..], Entry::decode(stored)), (&stored[..], Some(entry)));
    }
}
