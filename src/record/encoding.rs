//! How a record becomes bytes.
//!
//! Format 2 is CBOR, in which fields and variants go by the numbers in their `#[n(..)]`. A new field takes the next
//! number, and is an `Option` or has `#[cbor(default)]`. Format 1 was postcard, which goes by position: the types' serde
//! derives describe it, so every field that came later has `#[serde(skip)]`.

use std::io;

use minicbor::{Decode, Encode};
use serde::de::DeserializeOwned;

/// CBOR's own mark (tag 55799), with which no record of format 1 starts. A file may therefore hold both.
const MARK: [u8; 3] = [0xd9, 0xd9, 0xf7];

pub trait Record: Encode<()> + for<'a> Decode<'a, ()> + DeserializeOwned {}

impl<T: Encode<()> + for<'a> Decode<'a, ()> + DeserializeOwned> Record for T {}

pub fn encode(record: &impl Record, payload: &mut Vec<u8>) {
    payload.extend_from_slice(&MARK);
    minicbor::encode(record, payload).expect("every record can be encoded, and memory takes any write");
}

pub fn decode<T: Record>(payload: &[u8]) -> io::Result<T> {
    match cbor_in(payload) {
        Some(cbor) => minicbor::decode(cbor).map_err(io::Error::other),
        None => postcard::from_bytes(payload).map_err(io::Error::other),
    }
}

/// `None` for a record of format 1.
pub fn cbor_in(payload: &[u8]) -> Option<&[u8]> {
    payload.strip_prefix(&MARK)
}

/// For fields whose types come from other crates. The fields of their structs go by name.
pub mod by_serde {
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};
    use serde::{Deserialize, Serialize};

    pub fn encode<C, W: encode::Write>(
        value: &impl Serialize,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        let cbor = minicbor_serde::to_vec(value).map_err(encode::Error::message)?;
        encoder.writer_mut().write_all(&cbor).map_err(encode::Error::write)
    }

    pub fn decode<'a, C, T: Deserialize<'a>>(decoder: &mut Decoder<'a>, _: &mut C) -> Result<T, decode::Error> {
        let mut deserializer = minicbor_serde::Deserializer::from(decoder.clone());
        let value = T::deserialize(&mut deserializer).map_err(decode::Error::message)?;
        *decoder = deserializer.into_decoder();
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Encode, Decode, Deserialize)]
    struct Today(#[n(0)] u32);

    #[derive(Debug, PartialEq, Encode, Decode, Deserialize)]
    struct Later(#[n(0)] u32, #[n(1)] Option<u32>, #[cbor(n(2), default)] Vec<String>);

    fn read_as<T: Record>(record: &impl Record) -> T {
        let mut payload = Vec::new();
        encode(record, &mut payload);
        decode(&payload).unwrap()
    }

    #[test]
    fn a_record_can_gain_fields() {
        assert_eq!(read_as::<Later>(&Today(7)), Later(7, None, Vec::new()));
        assert_eq!(read_as::<Today>(&Later(7, Some(8), vec!["more".into()])), Today(7));
    }
}
