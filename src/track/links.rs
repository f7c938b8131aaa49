//! The third stage: each point's link takes its shards' notices, in the order of the packets.

use super::archives::Archives;
use super::link::{Inlet, Link};
use super::notices::{Outbox, Steady};
use super::routing::ShardId;
use rayon::prelude::*;

/// A shard's notices are fetched this many before they are taken.
const LOOK_AHEAD: usize = 4;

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
}

/// A feed with the frames that it has left.
type Queue<'a> = (std::slice::Iter<'a, Option<Steady>>, &'a mut Feed);

/// Takes the packets that fit a streak, and returns the rest of `order`.
#[inline(never)]
fn take_streak<'a>(link: &mut Link, mut order: &'a [u8], queues: &mut [Queue<'_>]) -> &'a [u8] {
    let Some(mut streak) = link.streak() else { return order };
    while let [feed, rest @ ..] = order
        && let Some((frames, feed)) = queues.get_mut(usize::from(*feed))
        && let [Some(steady), later @ ..] = frames.as_slice()
        && streak.take(steady, &feed.inlet)
    {
        // The processor does not follow so many streams by itself.
        prefetch_index::prefetch_index(later, LOOK_AHEAD);
        frames.next();
        order = rest;
    }
    streak.end();
    order
}

impl FedLink {
    fn take(&mut self, outboxes: &[Outbox]) {
        if self.order.is_empty() {
            return;
        }
        // The newest shards have no outbox yet.
        let feeds = self.feeds.iter_mut().take_while(|feed| feed.shard < outboxes.len());
        let mut queues: Vec<_> = feeds.map(|feed| (outboxes[feed.shard].steady[feed.frames_taken..].iter(), feed)).collect();
        let mut order = &self.order[..];
        while let Some(feed) = order.split_off_first() {
            let (frames, feed) = &mut queues[usize::from(*feed)];
            if let Some(Some(steady)) = frames.next() {
                self.link.take_steady(steady, &mut feed.inlet);
                order = take_streak(&mut self.link, order, &mut queues);
            } else {
                self.link.take(&outboxes[feed.shard].notices[feed.notices_taken], &mut feed.inlet);
                feed.notices_taken += 1;
            }
        }
        for (frames, feed) in queues {
            feed.frames_taken = outboxes[feed.shard].steady.len() - frames.len();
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
        self.by_point.push(FedLink { link, feeds: Vec::new(), order: Vec::new() });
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
