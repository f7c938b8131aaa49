//! The last stage: each point's link takes its shards' notices, in the order of the packets.

use super::link::{Inlet, Link};
use super::notices::Outbox;
use super::routing::ShardId;
use super::zoom_room::ZoomRoom;
use rayon::prelude::*;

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
    taken: (usize, usize),
}

/// Threads write to links that lie next to each other, so none shares a cache line.
#[repr(align(128))]
struct FedLink {
    link: Link,
    feeds: Vec<Feed>,
    /// The feed of each packet that waits to be taken.
    order: Vec<u8>,
}

impl FedLink {
    fn take(&mut self, outboxes: &[Outbox]) {
        if self.order.is_empty() {
            return;
        }
        let mut queues: Vec<_> = self.feeds.iter_mut().map(|feed| (outboxes[feed.shard].steady[feed.taken.0..].iter(), feed)).collect();
        for feed in &self.order {
            let (frames, feed) = &mut queues[usize::from(*feed)];
            if let Some(Some(steady)) = frames.next() {
                self.link.take_steady(steady, &mut feed.inlet);
            } else {
                self.link.take(&outboxes[feed.shard].notices[feed.taken.1], &mut feed.inlet);
                feed.taken.1 += 1;
            }
        }
        for (frames, feed) in queues {
            feed.taken.0 = outboxes[feed.shard].steady.len() - frames.len();
        }
        self.order.clear();
    }
}

pub(super) struct Links {
    by_point: Vec<FedLink>,
    /// By shard: its point, and its place among that point's feeds.
    places: Vec<(usize, u8)>,
    room: ZoomRoom,
}

impl Links {
    pub fn new(room: ZoomRoom) -> Self {
        Self { by_point: Vec::new(), places: Vec::new(), room }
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
        feeds.push(Feed { shard, inlet: Inlet::default(), taken: (0, 0) });
    }

    pub fn take(&mut self, tracked: &mut Tracked) {
        for (&(point, feed), outbox) in self.places.iter().zip(&mut tracked.outboxes) {
            let feed = &mut self.by_point[point].feeds[usize::from(feed)];
            feed.inlet.announced.append(&mut outbox.new_lanes);
            feed.taken = (0, 0);
        }
        // The points share only the room for packet records, so they run side by side between two counts of it.
        let mut rest = &tracked.order[..];
        while let Some(part @ [_, ..]) = rest.split_off(..self.room.until_check.min(rest.len())) {
            if let [only] = &mut self.by_point[..] {
only.order.extend(part.iter().map(|shard| *shard as u8));
} else {
for shard in part {
                let (point, feed) = self.places[*shard as usize];
                self.by_point[point].order.push(feed);
            }
}
            self.by_point.par_iter_mut().for_each(|point| point.take(&tracked.outboxes));
            self.room.keep_within(part.len(), self.by_point.iter_mut().map(|point| &mut point.link));
        }
        tracked.order.clear();
    }

    /// Each point's link, with an inlet for each of its shards.
    pub fn finish(self) -> impl Iterator<Item = (Link, Vec<Inlet>)> {
        self.by_point.into_iter().map(|point| (point.link, point.feeds.into_iter().map(|feed| feed.inlet).collect()))
    }
}
