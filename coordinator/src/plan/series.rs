//! A series of draws: handed out block by block, and folded in order into pages.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use cohortex_proto::Content;
use cohortex_task::host::Draws;
use cohortex_task::{Blob, Blocked};

use super::Shelf;

const PAGE: usize = 1 << 20;

pub(super) struct Series {
    draws: Draws,
    handed_out: u64,
    folded: u64,
    /// Blocks that ended before an earlier one, by their first draw.
    early: BTreeMap<u64, Result<Content, Blocked>>,
    page: Vec<u8>,
    pub pages: Vec<Blob>,
    pub blocked: Option<Blocked>,
    pub failures: u32,
}

impl Series {
    pub fn new(draws: Draws) -> Self {
        Self {
            draws,
            handed_out: 0,
            folded: 0,
            early: BTreeMap::new(),
            page: Vec::new(),
            pages: Vec::new(),
            blocked: None,
            failures: 0,
        }
    }

    pub fn next_block(&mut self) -> Option<Range<u64>> {
        let block = self.handed_out..self.draws.count.min(self.handed_out + self.draws.block);
        self.handed_out = block.end;
        (!block.is_empty()).then_some(block)
    }

    pub fn is_complete(&self) -> bool {
        self.folded >= self.draws.count
    }

    /// Gives how many blocks this let it fold.
    pub fn add(&mut self, first: u64, output: Result<Content, Blocked>, shelf: &dyn Shelf) -> Result<usize> {
        self.early.insert(first, output);
        let mut count = 0;
        while let Some(output) = self.early.remove(&self.folded) {
            (self.folded, count) = (self.folded + self.draws.block, count + 1);
            match output {
                Err(why) => self.blocked = self.blocked.max(Some(why)),
                Ok(_) if self.blocked.is_some() => {}
                Ok(Content { inline: Some(bytes), .. }) => self.page.extend_from_slice(&bytes),
                Ok(stored) => {
                    self.turn_page(shelf)?;
                    self.pages.push(stored.blob()?);
                }
            }
            if self.blocked.is_none() && (self.page.len() >= PAGE || self.is_complete()) {
                self.turn_page(shelf)?;
            }
        }
        Ok(count)
    }

    fn turn_page(&mut self, shelf: &dyn Shelf) -> Result<()> {
        if !self.page.is_empty() {
            self.pages.push(shelf.put(std::mem::take(&mut self.page).into())?);
        }
        Ok(())
    }
}
