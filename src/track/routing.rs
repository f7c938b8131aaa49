//! Sorts a round's packets into shards: by point, and then by unordered pair of hosts.

use crate::base::index;
use crate::base::limits::SHARDS_PER_POINT;
use crate::base::prefetch;
use crate::base::time::{Nanos, Window};
use crate::decode::Brief;
use crate::ingest::{Reader, Round};

/// Host pairs are dealt out this many at a time, so that a small point has few shards to pay for.
const PAIRS_PER_DEAL: usize = 16;
/// Host pairs whose hashes meet in a bucket count as one.
const BUCKETS: usize = 1024;
/// A place in an inbox is fetched this many briefs before it is filled, since another core has read it last.
const LOOK_AHEAD: usize = 10;
/// Among the inboxes of several points, each has few briefs and waits long for the next.
const LOOK_AHEAD_AMONG_MANY: usize = 2;

/// A shard's index among those of all points that are read together.
pub(super) type ShardId = u32;
const UNDEALT: ShardId = ShardId::MAX;

/// A round, and where its packets go.
#[derive(Default)]
pub(super) struct Routed {
    pub round: Round,
    /// By shard.
    pub inboxes: Vec<Vec<Brief>>,
    /// The shard of each packet, by which the links get them back in order.
    pub order: Vec<ShardId>,
}

struct PointRoutes {
    by_bucket: Box<[ShardId; BUCKETS]>,
    dealt: usize,
    shards: Vec<ShardId>,
    cuts: Cuts,
}

/// Where a point's packets were cut off, in time and in length.
#[derive(Clone, Copy, Default)]
pub(super) struct Cuts {
    /// The earliest packet outside the range.
    pub left_out_since: Option<Nanos>,
    /// The most that was kept of a frame that is not whole.
    pub longest_kept: u16,
}

#[inline(always)]
fn bucket(brief: &Brief) -> usize {
    usize::from(brief.host_pair) % BUCKETS
}

impl PointRoutes {
    fn new() -> Self {
        Self { by_bucket: Box::new([UNDEALT; BUCKETS]), dealt: 0, shards: Vec::new(), cuts: Cuts::default() }
    }

    /// Puts each brief in its shard's inbox, and calls `announce_shard` for each inbox that it adds.
    #[inline(always)]
    fn route(
        &mut self,
        mut briefs: &[Brief],
        batch: u32,
        inboxes: &mut Vec<Vec<Brief>>,
        order: &mut Vec<ShardId>,
        mut announce_shard: impl FnMut(),
    ) {
        while let left @ [next, ..] = &briefs[self.route_while_room(briefs, batch, inboxes, order)..] {
            briefs = left;
            if let Some(full) = inboxes.get_mut(self.by_bucket[bucket(next)] as usize) {
                full.reserve(1);
                continue;
            }
            self.deal(bucket(next), || {
                announce_shard();
                inboxes.push(Vec::new());
                index(inboxes.len() - 1)
            });
        }
    }

    /// Returns how many briefs came before one whose hosts have no shard yet or whose inbox is full.
    #[inline(always)]
    fn route_while_room(&mut self, briefs: &[Brief], batch: u32, inboxes: &mut [Vec<Brief>], order: &mut Vec<ShardId>) -> usize {
        let (start, by_bucket) = (order.len(), &*self.by_bucket);
        order.resize(start + briefs.len(), UNDEALT);
        let look_ahead = if inboxes.len() > 2 * SHARDS_PER_POINT { LOOK_AHEAD_AMONG_MANY } else { LOOK_AHEAD };
        let mut routed = 0;
        for (brief, shard) in briefs.iter().zip(&mut order[start..]) {
            *shard = by_bucket[bucket(brief)];
            let Some(inbox) = inboxes.get_mut(*shard as usize) else { break };
            prefetch::to_write(inbox, inbox.len() + look_ahead);
            // With room for sure, the brief is copied once and not by way of the stack.
            if inbox.len() == inbox.capacity() {
                break;
            }
            inbox.push_mut(*brief).batch = batch;
            if brief.cut_to > self.cuts.longest_kept {
                std::hint::cold_path();
                self.cuts.longest_kept = brief.cut_to;
            }
            routed += 1;
        }
        order.truncate(start + routed);
        routed
    }

    #[cold]
    fn deal(&mut self, bucket: usize, new_shard: impl FnOnce() -> ShardId) {
        let turn = self.dealt / PAIRS_PER_DEAL % SHARDS_PER_POINT;
        if turn == self.shards.len() {
            self.shards.push(new_shard());
        }
        (self.dealt, self.by_bucket[bucket]) = (self.dealt + 1, self.shards[turn]);
    }
}

pub(super) struct Router {
    range: Window,
    points: Vec<PointRoutes>,
    shards: usize,
    /// The point of each shard that has been dealt and is still to be made.
    pub new_shards: Vec<usize>,
}

impl Router {
    pub fn new(range: Window) -> Self {
        Self { range, points: Vec::new(), shards: 0, new_shards: Vec::new() }
    }

    pub fn cuts(&self, point: usize) -> Cuts {
        self.points.get(point).map(|routes| routes.cuts).unwrap_or_default()
    }

    /// The most that was kept of a frame that is not whole, if every point with packets has had one.
    pub fn all_cut_to(&self) -> Option<u16> {
        let lengths = || self.points.iter().filter(|routes| routes.dealt > 0).map(|routes| routes.cuts.longest_kept);
        lengths().max().filter(|_| lengths().all(|bytes| bytes > 0))
    }

    pub fn read(&mut self, reader: &mut Reader<'_>, into: &mut Routed) {
        let Routed { round, inboxes, order } = into;
        inboxes.iter_mut().for_each(Vec::clear);
        inboxes.resize_with(self.shards, Vec::new);
        order.clear();
        reader.read(round, |point, batch, briefs| {
            if self.points.len() <= point {
                self.points.resize_with(point + 1, PointRoutes::new);
            }
            let routes = &mut self.points[point];
            let new_shards = &mut self.new_shards;
            if self.range == Window::ALL {
                return routes.route(briefs, batch, inboxes, order, || new_shards.push(point));
            }
            let is_left_out = |brief: &Brief| !self.range.contains(brief.time);
            briefs.split(is_left_out).for_each(|briefs| routes.route(briefs, batch, inboxes, order, || new_shards.push(point)));
            let left_out = briefs.iter().filter(|brief| is_left_out(brief)).map(|brief| brief.time);
            routes.cuts.left_out_since = left_out.chain(routes.cuts.left_out_since).min();
        });
        self.shards = inboxes.len();
    }
}
