//! Joins the points into one fabric: a common clock, links, queues, switches, and each flow's path.
//!
//! Names of points are labels. Everything here is worked out from packets, unless a topology says otherwise.
//! A fabric does not change once it is built, and all its times count from the run's first packet.

mod asymmetric;
mod backlog;
mod batches;
mod clocks;
mod depths;
mod directions;
mod drift;
mod flows;
mod full;
mod gather;
mod history;
mod holds;
mod labels;
mod matching;
mod names;
mod nodes;
mod overlays;
mod pairing;
mod points;
mod queues;
mod repeats;
mod software;
mod speeds;
mod stalls;
mod stays;
mod steps;
mod stranded;
mod waits;

pub use depths::Passage;
pub use directions::{Direction, DirectionId};
pub use flows::{FLOWS_AT_ONCE, Flow, FlowId, Sighting};
pub use history::History;
pub use holds::Hold;
pub use names::Names;
pub use nodes::{Node, NodeId};
pub use points::{Point, PointId};
pub use queues::{Queue, QueueId};
pub use stays::{Stay, WaitCause};
pub use waits::Wait;

use crate::base::budgets::Budgets;
use crate::base::frame::FrameRef;
use crate::base::ids::IdVec;
use crate::base::rate::BitRate;
use crate::base::time::{Nanos, Window};
use crate::base::{return_freed_memory, return_memory_of};
use crate::config::{Inventory, Policy, Topology};
use crate::model::{Evidence, Name};
use crate::observations::{LaneKey, Reduction, Selection};
use directions::DirectionFacts;
use flows::Flows;
use queues::QueueFacts;
use rayon::prelude::*;

/// What the user says about the fabric and the captures.
#[derive(Default)]
pub struct Knowledge {
    pub policy: Policy,
    pub topology: Topology,
    pub inventory: Inventory,
    pub link_speed: Option<BitRate>,
    /// No two inputs are files of one ring.
    pub separate: bool,
    pub budgets: Budgets,
}

/// What was read, and what was mended or assumed on the way.
#[derive(Default)]
pub struct Sources {
    /// By `FileId`.
    pub files: Vec<String>,
    pub records: u64,
    pub warnings: Vec<String>,
    pub selections: Vec<Selection>,
    pub unread: crate::observations::UnreadFacts,
    /// Some digest is from before unread frames were counted.
    pub lacks_unread: bool,
}

pub struct Fabric {
    pub knowledge: Knowledge,
    pub sources: Sources,
    /// The first packet, since the epoch.
    pub origin: Option<Nanos>,
    /// The part that was analyzed.
    pub window: Window,
    /// Whether any point carries pause frames. If none does, the mirrors may drop them.
    pub shows_pause_frames: bool,
    pub points: IdVec<PointId, Point>,
    pub flows: Flows,
    troubled: Vec<FlowId>,
    pub nodes: IdVec<NodeId, Node>,
    pub names: Names,
    directions: IdVec<DirectionId, DirectionFacts>,
    queues: IdVec<QueueId, QueueFacts>,
}

/// What the flows' rows need of a fabric.
pub struct Remains {
    pub flows: Flows,
    pub names: Names,
    /// Each point's name and lanes.
    pub points: IdVec<PointId, (Name, Vec<LaneKey>)>,
}

/// A run of fewer packets needs little memory, and would spend a notable part of its time on handing that back.
const LONG_RUN: u64 = 1 << 20;
/// With this many, each flow's facts are freed as soon as they can be.
const VERY_MANY_DIRECTIONS: usize = 1 << 18;

impl Remains {
    /// Frees it. Unless they are very many, the flows' facts are left to a process that is about to end and frees them faster.
    pub fn release(self, is_last: bool) {
        let directions = self.flows.len();
        if directions >= VERY_MANY_DIRECTIONS || !is_last {
            Vec::from_iter(self.flows).into_par_iter().with_min_len(512).for_each(drop);
        } else {
            self.flows.into_iter().for_each(std::mem::forget);
        }
        return_memory_of(directions);
    }
}

impl Fabric {
    pub fn new(reductions: Vec<Reduction>, knowledge: Knowledge) -> Self {
        let (mut sources, mut observed) = gather::points(reductions, &knowledge);
        if sources.records >= LONG_RUN {
            return_freed_memory();
        }
        let mut flows = Flows::take_from(&mut observed);
        let mut hops = matching::hops(&flows, &observed);
        let (origin, offsets) = clocks::align(&mut observed, &mut flows, &mut hops, &mut sources.warnings);
        let troubled = || flows.iter().filter(|flow| flow.has_trouble()).map(|flow| flow.id).collect();
        let (points, (names, troubled)) = rayon::join(
            || points::assemble(observed, offsets, &flows, &knowledge),
            || (Names::new(&flows, &knowledge.inventory), troubled()),
        );
        let mut fabric = Self {
            names,
            troubled,
            window: points.iter().filter_map(|point| point.window).reduce(Window::hull).unwrap_or_default(),
            shows_pause_frames: points.iter().any(|point| !point.pauses.is_empty()),
            knowledge,
            sources,
            origin,
            points,
            flows,
            nodes: IdVec::default(),
            directions: IdVec::default(),
            queues: IdVec::default(),
        };
        directions::find(&mut fabric, &hops);
        nodes::find(&mut fabric);
        holds::find(&mut fabric);
        queues::find(&mut fabric, &hops);
        let floors = waits::Floors::of(&fabric, &hops);
        floors.note_jitter(&mut fabric);
        software::note_jitter(&mut fabric);
        let mut stays = stays::measure(&fabric, &hops, &floors);
        let entries = stays.iter_mut().map(|matched| std::mem::take(&mut matched.entries)).collect();
        waits::measure(&mut fabric, hops, &floors);
        speeds::settle(&mut fabric);
        full::find(&mut fabric);
        backlog::explain(&mut fabric, stays);
        stranded::find(&mut fabric);
        stalls::find(&mut fabric);
        depths::measure(&mut fabric, &entries);
        fabric
    }

    /// Frees the detail over time, since the flows' rows will need the room.
    pub fn into_remains(self) -> Remains {
        let label = |point: Point| (point.name, point.lanes.iter().map(|lane| lane.key).collect());
        let Self { mut flows, names, points, directions, queues, .. } = self;
        let points = points.into_iter().map(label).collect();
        drop((directions, queues));
        if flows.len() >= VERY_MANY_DIRECTIONS {
            let sightings = flows.par_iter_mut().with_min_len(FLOWS_AT_ONCE).flat_map_iter(|flow| &mut flow.sightings);
            sightings.for_each(|seen| seen.facts.drop_detail());
        }
        return_memory_of(flows.len());
        Remains { flows, names, points }
    }

    /// The flows in which something went wrong at some point, in their order. Most flows are not among them.
    pub fn troubled_flows(&self) -> impl Iterator<Item = &Flow> + Clone {
        self.troubled.iter().map(|id| &self.flows[*id])
    }

    pub fn policy(&self) -> &Policy {
        &self.knowledge.policy
    }

    pub fn direction(&self, id: DirectionId) -> Direction<'_> {
        Direction { fabric: self, id }
    }

    /// The two directions of each link follow each other.
    pub fn directions(&self) -> impl Iterator<Item = Direction<'_>> + Clone {
        self.directions.ids().map(|id| self.direction(id))
    }

    pub fn queue(&self, id: QueueId) -> Queue<'_> {
        Queue { fabric: self, id }
    }

    pub fn queues(&self) -> impl Iterator<Item = Queue<'_>> + Clone {
        self.queues.ids().map(|id| self.queue(id))
    }

    pub fn lane(&self, sighting: &Sighting) -> LaneKey {
        self.points[sighting.point].lanes[sighting.lane as usize].key
    }

    /// A time of the run, since the epoch.
    pub fn since_epoch(&self, window: Window) -> Window {
        let origin = self.origin.unwrap_or_default();
        Window::new(origin + window.start, origin + window.end)
    }

    /// When a flow's packets passed one of its points.
    pub fn history<'a>(&'a self, sighting: &'a Sighting) -> History<'a> {
        self.points[sighting.point].log.of_flow(sighting.index, &sighting.facts.bins)
    }

    pub fn evidence(&self, frame: FrameRef, note: &str) -> Evidence {
        let file = self.sources.files.get(frame.id.file().0 as usize).cloned().unwrap_or_default();
        Evidence { source: frame.id.file(), file, frame: frame.id.number(), time_ns: frame.time, note: note.into() }
    }
}
