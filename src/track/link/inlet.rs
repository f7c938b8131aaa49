//! Translates a shard's numbers for lanes and flows into the link's.

use super::Link;
use crate::base::frame::FrameRef;
use crate::observations::LaneKey;

/// The link gives out flow numbers this many at a time, which keeps them dense and the table in the cache.
const FLOW_BLOCK: u32 = 64;

#[derive(Default)]
pub struct Inlet {
    /// The shard's lanes, and the link's numbers for those that it has got to.
    pub announced: Vec<(LaneKey, FrameRef)>,
    lanes: Vec<u32>,
    /// The link's first number for each block of the shard's flows.
    flow_blocks: Vec<u32>,
}

/// The link's numbers for a shard's lanes and flows, as far as it has given them.
#[derive(Clone, Copy, Default)]
pub struct Numbers<'a> {
    lanes: &'a [u32],
    flow_blocks: &'a [u32],
}

impl Numbers<'_> {
    #[inline(always)]
    pub fn of(&self, lane: u16, flow: u32) -> Option<(u16, u32)> {
        let (lane, block) = (self.lanes.get(usize::from(lane))?, self.flow_blocks.get((flow / FLOW_BLOCK) as usize)?);
        Some((*lane as u16, block + flow % FLOW_BLOCK))
    }
}

impl Inlet {
    #[inline]
    pub fn lane(&mut self, own: u32, link: &mut Link) -> u32 {
        self.lanes.get(own as usize).copied().unwrap_or_else(|| self.number_lanes(own, link))
    }

    #[inline]
    pub fn numbers(&self) -> Numbers<'_> {
        Numbers { lanes: &self.lanes, flow_blocks: &self.flow_blocks }
    }

    #[cold]
    fn number_lanes(&mut self, own: u32, link: &mut Link) -> u32 {
        while self.lanes.len() <= own as usize {
            let (key, first) = self.announced[self.lanes.len()];
            self.lanes.push(link.number_lane(key, first));
        }
        self.lanes[own as usize]
    }

    #[inline]
    pub fn flow(&mut self, own: u32, link: &mut Link) -> u32 {
        let block = (own / FLOW_BLOCK) as usize;
        self.flow_blocks.get(block).copied().unwrap_or_else(|| self.number_flows(block, link)) + own % FLOW_BLOCK
    }

    #[cold]
    fn number_flows(&mut self, block: usize, link: &mut Link) -> u32 {
        while self.flow_blocks.len() <= block {
            self.flow_blocks.push(link.flow_numbers);
            link.flow_numbers += FLOW_BLOCK;
        }
        self.flow_blocks[block]
    }
}
