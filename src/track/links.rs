//! The third stage: each point's link takes its shards' notices, in the order of the packets.

use super::archives::Archives;
use super::link::{Inlet, Link, Numbers};
use super::notices::{Outbox, Steady};
use super::routing::ShardId;
use crate::base::limits::SHARDS_PER_POINT;
use crate::base::prefetch;
use rayon::prelude::*;

/// A shard's notices are fetched this many before they are taken.
const LOOK_AHEAD: usize = 10;
/// Frames are merged this many at a time, which stay in the nearest cache.
const BLOCK: usize = 256;

/// A round that the shards have tracked.
#[derive(Default)]
pub(super) struct Tracked {
    /// By shard.
    pub outboxes: Vec<Outbox>,
    pub order: Vec<ShardId>,
}

/// What a link has of one of its shards.
struct Feed {
    shard: usize,
    inlet: Inlet,
    /// How many of this round's frames it has taken, and how many of its notices.
    frames_taken: usize,
    notices_taken: usize,
}

/// Threads write to links that lie next to each other, so none shares a cache line.
#[repr(align(128))]
struct FedLink {
    link: Link,
    feeds: Vec<Feed>,
    /// The feed of each packet that waits to be taken.
    order: Vec<u8>,
    merged: Vec<Steady>,
}

/// The frames that a feed has left.
#[derive(Default)]
struct Queue<'a> {
    frames: std::slice::Iter<'a, Steady>,
    numbers: Numbers<'a>,
}

/// Merges frames into their order, with the link's numbers. Returns how many came before one that has no number yet.
#[inline(never)]
fn merge(order: &[u8], queues: &mut [Queue<'_>; SHARDS_PER_POINT], merged: &mut [Steady]) -> usize {
    let take = |(feed, place): (&u8, &mut Steady)| {
        let queue = &mut queues[usize::from(*feed) % SHARDS_PER_POINT];
        let left = queue.frames.as_slice();
        // The processor does not follow so many streams by itself.
        prefetch::to_read(left, LOOK_AHEAD);
        let frame = left.first()?;
        let numbers = queue.numbers.of(frame.lane, frame.flow).or_else(|| frame.has_notice().then_some((0, 0)))?;
        *place = *frame;
        (place.lane, place.flow) = numbers;
        queue.frames.next()
    };
    order.iter().zip(merged).map_while(take).count()
}

impl FedLink {
    fn take(&mut self, outboxes: &[Outbox]) {
        let mut order = &self.order[..];
        self.merged.resize(self.merged.len().max(order.len().min(BLOCK)), Steady::SEE_NOTICE);
        while !order.is_empty() {
            let mut queues = <[Queue<'_>; SHARDS_PER_POINT]>::default();
            // The newest shards have no outbox yet.
            for (queue, feed) in queues.iter_mut().zip(&self.feeds).take_while(|(_, feed)| feed.shard < outboxes.len()) {
                *queue = Queue { frames: outboxes[feed.shard].steady[feed.frames_taken..].iter(), numbers: feed.inlet.numbers() };
            }
            let (count, mut at) = (merge(order, &mut queues, &mut self.merged), 0);
            let left = queues.map(|queue| queue.frames.len());
            for (feed, left) in self.feeds.iter_mut().zip(left).take_while(|(feed, _)| feed.shard < outboxes.len()) {
                feed.frames_taken = outboxes[feed.shard].steady.len() - left;
            }
            if count == 0 {
                let Feed { shard, inlet, frames_taken, .. } = &mut self.feeds[usize::from(order[0])];
                let unnumbered = outboxes[*shard].steady[*frames_taken];
                inlet.lane(unnumbered.lane.into(), &mut self.link);
                inlet.flow(unnumbered.flow, &mut self.link);
            }
            let merged = &self.merged[..count];
            while let Some(first) = merged.get(at) {
                if !first.has_notice() {
                    at += self.link.take_streak(&merged[at..]);
                }
                match merged.get(at) {
                    Some(packet) if packet.has_notice() => {
                        let feed = &mut self.feeds[usize::from(order[at])];
                        let notices = &outboxes[feed.shard].notices[feed.notices_taken..];
                        prefetch::to_read(notices, 2);
                        self.link.take(&notices[0], &mut feed.inlet);
                        feed.notices_taken += 1;
                    }
                    Some(packet) => self.link.take_steady(packet),
                    None => {}
                }
                at += 1;
            }
            order = &order[count..];
        }
        self.order.clear();
    }
}

pub(super) struct Links {
    by_point: Vec<FedLink>,
    /// By shard: its point, and its place among that point's feeds.
    places: Vec<(usize, u8)>,
    /// Packet records are counted after the same frames, however those were divided into rounds.
    count_every: usize,
    until_count: usize,
    counts: usize,
}

impl Links {
    pub fn new(count_every: usize) -> Self {
        Self { by_point: Vec::new(), places: Vec::new(), count_every, until_count: 1, counts: 0 }
    }

    pub fn points(&self) -> usize {
        self.by_point.len()
    }

    pub fn add_point(&mut self, link: Link) {
        self.by_point.push(FedLink { link, feeds: Vec::new(), order: Vec::new(), merged: Vec::new() });
    }

    pub fn add_shard(&mut self, point: usize) {
        let (feeds, shard) = (&mut self.by_point[point].feeds, self.places.len());
        self.places.push((point, feeds.len() as u8));
        feeds.push(Feed { shard, inlet: Inlet::default(), frames_taken: 0, notices_taken: 0 });
    }

    pub fn take(&mut self, tracked: &mut Tracked) {
        for (&(point, feed), outbox) in self.places.iter().zip(&mut tracked.outboxes) {
            let feed = &mut self.by_point[point].feeds[usize::from(feed)];
            feed.inlet.announced.append(&mut outbox.new_lanes);
            (feed.frames_taken, feed.notices_taken) = (0, 0);
        }
        let mut rest = &tracked.order[..];
        while let Some(part @ [_, ..]) = rest.split_off(..self.until_count.min(rest.len())) {
            if let [only] = &mut self.by_point[..] {
                only.order.extend(part.iter().map(|shard| *shard as u8));
            } else {
                for shard in part {
                    let (point, feed) = self.places[*shard as usize];
                    self.by_point[point].order.push(feed);
                }
            }
            self.by_point.par_iter_mut().for_each(|point| point.take(&tracked.outboxes));
            self.until_count -= part.len();
            if self.until_count == 0 {
                (self.until_count, self.counts) = (self.count_every, self.counts + 1);
                self.by_point.iter_mut().for_each(|point| point.link.tape.cue_count());
            }
        }
        tracked.order.clear();
    }

    /// Swaps this round's tapes for the empty ones.
    pub fn hand_on(&mut self, archives: &mut Archives) {
        archives.counts = std::mem::take(&mut self.counts);
        for (point, archive) in self.by_point.iter_mut().zip(&mut archives.by_point) {
            std::mem::swap(&mut point.link.tape, &mut archive.tape);
        }
    }

    /// Each point's link, with an inlet for each of its shards.
    pub fn finish(self) -> impl Iterator<Item = (Link, Vec<Inlet>)> {
        self.by_point.into_iter().map(|point| (point.link, point.feeds.into_iter().map(|feed| feed.inlet).collect()))
    }
}
