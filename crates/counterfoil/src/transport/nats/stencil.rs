//! Header maps for a batch. Filling an empty map hashes each name twice, which is a fifth of the
//! relay's work, so each message copies the first one's map and changes what differs.

use std::borrow::Cow;

use async_nats::{HeaderMap, HeaderName};

use crate::transport::Header;

#[derive(Default)]
pub(super) struct Stencil<'a>(Option<(Vec<Header<'a>>, HeaderMap)>);

impl<'a> Stencil<'a> {
    /// The map of these headers, whose names all differ.
    pub(super) fn fill(&mut self, headers: Vec<Header<'a>>) -> HeaderMap {
        let (first, map) = self
            .0
            .get_or_insert_with(|| (headers.clone(), with(HeaderMap::new(), headers.clone())));
        if !headers.iter().map(|(name, _)| name).eq(first.iter().map(|(name, _)| name)) {
            return with(HeaderMap::new(), headers);
        }
        let changed = headers.into_iter().zip(&*first).filter(|(own, first)| own.1 != first.1);
        with(map.clone(), changed.map(|(own, _)| own))
    }
}

fn with<'a>(mut map: HeaderMap, headers: impl IntoIterator<Item = Header<'a>>) -> HeaderMap {
    for (name, value) in headers {
        match name {
            Cow::Borrowed(name) => map.insert(HeaderName::from_static(name), value.into_owned()),
            Cow::Owned(name) => map.insert(name, value.into_owned()),
        }
    }
    map
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_message_gets_a_header_of_another(
            batch in prop::collection::vec(prop::collection::btree_map("[ab]", "[xy]", 0..3), 1..8),
        ) {
            let mut stencil = Stencil::default();
            for headers in batch {
                let headers: Vec<Header> =
                    headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
                prop_assert_eq!(stencil.fill(headers.clone()), with(HeaderMap::new(), headers));
            }
        }
    }
}
