//! Sorting more byte strings than memory should hold, through one nameless temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

const RUN_BYTES: usize = if cfg!(test) { 1000 } else { 16 << 20 };
/// What an item takes besides its bytes.
const ITEM_BYTES: usize = 48;

#[derive(Debug, Default)]
pub(super) struct Sorter {
    items: Vec<Vec<u8>>,
    bytes: usize,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub(super) fn push(&mut self, item: Vec<u8>) -> io::Result<()> {
        self.bytes += item.capacity() + ITEM_BYTES;
        self.items.push(item);
        if self.bytes > RUN_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut out = BufWriter::new(self.file.insert(file));
        let start = out.stream_position()?;
        self.items.sort_unstable();
        for item in self.items.drain(..) {
            out.write_all(&item.len().to_ne_bytes())?;
            out.write_all(&item)?;
        }
        self.runs.push(start..out.stream_position()?);
        self.bytes = 0;
        Ok(())
    }

    /// Hands over the items in order.
    pub(super) fn drain(mut self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.file.is_some() {
            self.spill()?;
        }
        let Some(file) = &self.file else {
            self.items.sort_unstable();
            return self.items.iter().try_for_each(|item| take(item));
        };
        let mut runs: Vec<_> =
            self.runs.into_iter().map(|left| BufReader::new(Run { file, left })).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(next(run)?.map(|item| Reverse((item, index))));
        }
        while let Some(Reverse((item, index))) = heads.pop() {
            take(&item)?;
            heads.extend(next(&mut runs[index])?.map(|item| Reverse((item, index))));
        }
        Ok(())
    }
}

/// A sorted stretch of the file.
struct Run<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.left.start))?;
        let count = self.file.take(self.left.end - self.left.start).read(buffer)?;
        self.left.start += count as u64;
        Ok(count)
    }
}

fn next(run: &mut BufReader<Run<'_>>) -> io::Result<Option<Vec<u8>>> {
    if run.buffer().is_empty() && run.get_ref().left.is_empty() {
        return Ok(None);
    }
    let mut length = [0; size_of::<usize>()];
    run.read_exact(&mut length)?;
    let mut item = vec![0; usize::from_ne_bytes(length)];
    run.read_exact(&mut item)?;
    Ok(Some(item))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 50, ..Default::default() })]

        #[test]
        fn sorts_through_any_number_of_runs(mut items in prop::collection::vec(prop::collection::vec(0..3_u8, 0..40), 0..300)) {
            let (mut sorter, mut sorted) = (Sorter::default(), Vec::new());
            for item in &items {
                sorter.push(item.clone())?;
                prop_assert!(sorter.bytes <= RUN_BYTES);
            }
            sorter.drain(|item| {
                sorted.push(item.to_vec());
                Ok(())
            })?;
            items.sort();
            prop_assert_eq!(sorted, items);
        }
    }
}
