//! Calls a Thrift service without its generated code. A value is a tree of numbered fields.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMapIdentifier, TMessageIdentifier, TMessageType, TOutputProtocol, TSetIdentifier,
    TStructIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A metastore can take long to add a batch of partitions, since it looks at each one's folder.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const DEPTH_MAX: usize = 32;

pub(super) type Fields = BTreeMap<i16, Thrift>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Thrift {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Fields),
    List(TType, Vec<Self>),
    Set(TType, Vec<Self>),
    Map(TType, TType, Vec<(Self, Self)>),
}

impl From<&str> for Thrift {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl<const N: usize> From<[(i16, Thrift); N]> for Thrift {
    fn from(fields: [(i16, Self); N]) -> Self {
        Self::Struct(fields.into())
    }
}

/// The accessors return an empty value for a field that is absent or has another type.
impl Thrift {
    pub(super) const EMPTY: Self = Self::Struct(Fields::new());

    pub(super) fn texts(texts: &[String]) -> Self {
        Self::List(TType::String, texts.iter().map(|text| text.as_str().into()).collect())
    }

    pub(super) fn structs(structs: impl Iterator<Item = Self>) -> Self {
        Self::List(TType::Struct, structs.collect())
    }

    pub(super) fn text_map(map: &BTreeMap<String, String>) -> Self {
        let pairs = map.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
        Self::Map(TType::String, TType::String, pairs.collect())
    }

    pub(super) fn get(&self, id: i16) -> &Self {
        static ABSENT: Thrift = Thrift::EMPTY;
        if let Self::Struct(fields) = self { fields.get(&id).unwrap_or(&ABSENT) } else { &ABSENT }
    }

    /// Returns this struct with these fields replaced.
    pub(super) fn with<const N: usize>(&self, changed: [(i16, Self); N]) -> Self {
        let mut fields =
            if let Self::Struct(fields) = self { fields.clone() } else { Fields::new() };
        fields.extend(changed);
        Self::Struct(fields)
    }

    pub(super) fn text(&self) -> String {
        if let Self::Bytes(bytes) = self {
            String::from_utf8_lossy(bytes).into()
        } else {
            String::new()
        }
    }

    pub(super) fn items(&self) -> &[Self] {
        if let Self::List(_, items) = self { items } else { &[] }
    }

    pub(super) fn to_text_map(&self) -> BTreeMap<String, String> {
        let Self::Map(.., pairs) = self else { return BTreeMap::new() };
        pairs.iter().map(|(key, value)| (key.text(), value.text())).collect()
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Set(..) => TType::Set,
            Self::Map(..) => TType::Map,
        }
    }

    /// The binary protocol has no bytes for the end of a struct, a field or a container.
    fn write(&self, to: &mut impl TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => to.write_bool(*value),
            Self::I8(value) => to.write_i8(*value),
            Self::I16(value) => to.write_i16(*value),
            Self::I32(value) => to.write_i32(*value),
            Self::I64(value) => to.write_i64(*value),
            Self::Double(value) => to.write_double(*value),
            Self::Bytes(value) => to.write_bytes(value),
            Self::Struct(fields) => {
                to.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, value) in fields {
                    to.write_field_begin(&TFieldIdentifier::new("", value.kind(), *id))?;
                    value.write(to)?;
                }
                to.write_field_stop().and_then(|()| to.write_struct_end())
            }
            Self::List(kind, items) => {
                to.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(to))
            }
            Self::Set(kind, items) => {
                to.write_set_begin(&TSetIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(to))
            }
            Self::Map(keys, values, pairs) => {
                to.write_map_begin(&TMapIdentifier::new(*keys, *values, pairs.len() as i32))?;
                pairs
                    .iter()
                    .try_for_each(|(key, value)| key.write(to).and_then(|()| value.write(to)))
            }
        }
    }

    fn read(from: &mut impl TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        if depth > DEPTH_MAX {
            return Err(new_protocol_error(
                ProtocolErrorKind::DepthLimit,
                "a value nests too deeply",
            ));
        }
        let items = |from: &mut _, kind, count| {
            (0..count).map(|_| Self::read(from, kind, depth + 1)).collect::<Result<_, _>>()
        };
        Ok(match kind {
            TType::Bool => Self::Bool(from.read_bool()?),
            TType::I08 => Self::I8(from.read_i8()?),
            TType::I16 => Self::I16(from.read_i16()?),
            TType::I32 => Self::I32(from.read_i32()?),
            TType::I64 => Self::I64(from.read_i64()?),
            TType::Double => Self::Double(from.read_double()?),
            TType::String => Self::Bytes(from.read_bytes()?),
            TType::Struct => {
                let mut fields = Fields::new();
                while let TFieldIdentifier { id: Some(id), field_type, .. } =
                    from.read_field_begin()?
                    && field_type != TType::Stop
                {
                    fields.insert(id, Self::read(from, field_type, depth + 1)?);
                }
                Self::Struct(fields)
            }
            TType::List => {
                let TListIdentifier { element_type, size } = from.read_list_begin()?;
                Self::List(element_type, items(from, element_type, size)?)
            }
            TType::Set => {
                let TSetIdentifier { element_type, size } = from.read_set_begin()?;
                Self::Set(element_type, items(from, element_type, size)?)
            }
            TType::Map => {
                let TMapIdentifier { key_type, value_type, size } = from.read_map_begin()?;
                let (keys, values) =
                    (key_type.unwrap_or(TType::Stop), value_type.unwrap_or(TType::Stop));
                let pair = |_| {
                    Ok((Self::read(from, keys, depth + 1)?, Self::read(from, values, depth + 1)?))
                };
                Self::Map(keys, values, (0..size).map(pair).collect::<thrift::Result<_>>()?)
            }
            other => {
                return Err(new_protocol_error(
                    ProtocolErrorKind::InvalidData,
                    format!("a value has the type {other}"),
                ));
            }
        })
    }
}

/// A blocking connection in the binary protocol, without framing.
pub(super) struct Connection {
    input: TBinaryInputProtocol<BufReader<TcpStream>>,
    output: TBinaryOutputProtocol<BufWriter<TcpStream>>,
}

impl Connection {
    /// Connects to the first of the servers that accepts.
    pub(super) fn open(servers: &[String]) -> thrift::Result<Self> {
        let mut outcome = Err(std::io::Error::other("its name has no address"));
        for address in
            servers.iter().flat_map(|server| server.to_socket_addrs().into_iter().flatten())
        {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = outcome?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_nodelay(true)?;
        Ok(Self {
            input: TBinaryInputProtocol::new(BufReader::new(stream.try_clone()?), true),
            output: TBinaryOutputProtocol::new(BufWriter::new(stream), true),
        })
    }

    /// Returns the reply, whose field 0 is the result. Any other field is one of the method's exceptions.
    pub(super) fn call(&mut self, method: &str, arguments: &Thrift) -> thrift::Result<Fields> {
        self.output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        arguments.write(&mut self.output)?;
        self.output.flush()?;
        if self.input.read_message_begin()?.message_type == TMessageType::Exception {
            return Err(
                thrift::Error::read_application_error_from_in_protocol(&mut self.input)?.into()
            );
        }
        match Thrift::read(&mut self.input, TType::Struct, 0)? {
            Thrift::Struct(fields) => Ok(fields),
            _ => unreachable!("a struct was asked for"),
        }
    }
}
