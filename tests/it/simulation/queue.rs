//! A discrete-event simulation of one device, modelled as a shared transfer channel followed by parallel service units.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// The performance parameters of a simulated device.
#[derive(Clone, Copy, Debug)]
pub struct DeviceModel {
    /// The mean service time of a request in a unit, in seconds. Uniformly distributed within 40% of the mean.
    pub access_seconds: f64,
    /// The number of requests that the device serves in parallel.
    pub unit_count: usize,
    /// The throughput of the transfer channel, in bytes per second.
    pub bytes_per_second: f64,
    /// The value of the `rotational` attribute in sysfs.
    pub is_rotational: bool,
}

impl DeviceModel {
    /// Returns the device's maximum IOPS, excluding the transfer time.
    pub fn get_max_iops(self) -> f64 {
        self.unit_count as f64 / self.access_seconds
    }

    /// Returns a load of one job with requests of `request_bytes`, which is blocked on I/O for 10% of the time.
    pub fn create_light_load(self, request_bytes: u64) -> SimulatedLoad {
        let latency_seconds = self.access_seconds + request_bytes as f64 / self.bytes_per_second;
        SimulatedLoad {
            think_seconds: 9.0 * latency_seconds,
            ..SimulatedLoad::from_job_count(1).with_request_bytes(request_bytes)
        }
    }

    /// Returns a load of eight jobs per service unit, with a `think_seconds` of 0.
    pub fn create_saturating_load(self) -> SimulatedLoad {
        SimulatedLoad::from_job_count(8 * self.unit_count)
    }
}

/// The workload parameters of a simulated device.
#[derive(Clone, Copy, Debug, Default)]
pub struct SimulatedLoad {
    /// The number of synchronous jobs, each of which blocks on one request and then pauses for `think_seconds`.
    pub job_count: usize,
    /// The mean time in seconds between the completion of a job's request and the job's next request.
    pub think_seconds: f64,
    /// The arrival rate of asynchronous requests (a Poisson process), in requests per second.
    pub arrivals_per_second: f64,
    /// The size of each request, in bytes.
    pub request_bytes: u64,
    /// The number of jobs on other nodes, whose requests do not appear in this node's counters.
    pub external_job_count: usize,
}

impl SimulatedLoad {
    /// Creates `job_count` synchronous jobs with 4 KiB requests and no think time.
    pub fn from_job_count(job_count: usize) -> Self {
        Self { job_count, request_bytes: 4096, ..Self::default() }
    }

    /// Creates asynchronous 4 KiB requests at `arrivals_per_second`.
    pub fn from_arrival_rate(arrivals_per_second: f64) -> Self {
        Self { arrivals_per_second, ..Self::from_job_count(0) }
    }

    /// Returns a copy of `self` whose request size is `request_bytes`.
    pub fn with_request_bytes(self, request_bytes: u64) -> Self {
        Self { request_bytes, ..self }
    }
}

/// The cumulative counters of this node's requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct SimulatedCounters {
    /// The number of completed requests.
    pub completed_count: u64,
    /// The total size of the completed requests, in bytes.
    pub byte_count: u64,
    /// The sum of the latencies of the completed requests, in nanoseconds.
    pub latency_nanos: u64,
    /// The number of requests sent to the device.
    pub sent_count: u64,
    /// The sum of `in_flight` at each dispatch, including the dispatched request.
    pub depth_sum: u64,
    /// The cumulative time in nanoseconds during which `in_flight` was at least 1.
    pub busy_nanos: u64,
    /// The cumulative time in nanoseconds during which at least one job was blocked on I/O.
    pub blocked_nanos: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RequestOrigin {
    SynchronousJob,
    PoissonArrival,
    ExternalJob,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SimulatedRequest {
    origin: RequestOrigin,
    /// The value of `SimulatedQueue::load_generation` at the request's creation. If the two values differ, an
    /// arrival is discarded and a completion schedules no further request.
    load_generation: u32,
    size_bytes: u64,
    /// The dispatch time in nanoseconds, or `None` until the request is dispatched to the device.
    send_time_nanos: Option<u64>,
}

/// The arrival of `request` if its `send_time_nanos` is `None`, and its completion otherwise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueEvent {
    time_nanos: u64,
    request: SimulatedRequest,
}

/// One simulated device with its load and counters.
pub struct SimulatedQueue {
    /// The performance parameters of the simulated device.
    pub device: DeviceModel,
    /// The cumulative counters from which the kernel files are generated.
    pub counters: SimulatedCounters,
    /// The number of this node's requests in flight.
    pub in_flight: u64,
    /// The client's limit on `in_flight`, which models `max_rpcs_in_flight`. `u64::MAX` means unlimited.
    pub max_in_flight: u64,
    /// The requests that are queued on the client because `in_flight` has reached `max_in_flight`.
    pending_requests: VecDeque<SimulatedRequest>,
    load: SimulatedLoad,
    load_generation: u32,
    now_nanos: u64,
    events: BinaryHeap<Reverse<QueueEvent>>,
    /// The simulation time in nanoseconds at which each service unit becomes idle.
    unit_free_nanos: BinaryHeap<Reverse<u64>>,
    /// The simulation time in nanoseconds at which the transfer channel becomes idle.
    channel_free_nanos: u64,
    blocked_job_count: u64,
    /// The requests whose completion is deferred by `set_frozen(true)`, or `None` if the device is not suspended.
    frozen_requests: Option<Vec<SimulatedRequest>>,
    rng: fastrand::Rng,
}

fn convert_to_nanos(seconds: f64) -> u64 {
    (seconds * 1e9) as u64
}

impl SimulatedQueue {
    /// Creates a `SimulatedQueue` with no load and no request in flight.
    pub fn new(device: DeviceModel, seed: u64) -> Self {
        Self {
            device,
            counters: SimulatedCounters::default(),
            in_flight: 0,
            max_in_flight: u64::MAX,
            pending_requests: VecDeque::new(),
            load: SimulatedLoad::default(),
            load_generation: 0,
            now_nanos: 0,
            events: BinaryHeap::new(),
            unit_free_nanos: vec![Reverse(0); device.unit_count].into(),
            channel_free_nanos: 0,
            blocked_job_count: 0,
            frozen_requests: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Returns the number of requests that are queued because `in_flight` has reached `max_in_flight`.
    pub fn get_pending_count(&self) -> usize {
        self.pending_requests.len()
    }

    /// Replaces the workload with `load`. Requests that the previous workload has already submitted still complete.
    pub fn set_load(&mut self, load: SimulatedLoad) {
        self.load = load;
        self.load_generation += 1;
        for _ in 0..load.job_count {
            self.schedule_arrival(RequestOrigin::SynchronousJob);
        }
        for _ in 0..load.external_job_count {
            self.schedule_arrival(RequestOrigin::ExternalJob);
        }
        if load.arrivals_per_second > 0.0 {
            self.schedule_arrival(RequestOrigin::PoissonArrival);
        }
    }

    /// Defers all request completions if `is_frozen` is `true`, and otherwise completes the deferred requests.
    pub fn set_frozen(&mut self, is_frozen: bool) {
        if is_frozen {
            self.frozen_requests.get_or_insert_default();
        } else {
            for request in self.frozen_requests.take().unwrap_or_default() {
                self.events.push(Reverse(QueueEvent { time_nanos: self.now_nanos, request }));
            }
        }
    }

    /// Advances the simulation clock by `seconds`, and processes all events in that interval.
    pub fn simulate_seconds(&mut self, seconds: f64) {
        let end_nanos = self.now_nanos + convert_to_nanos(seconds);
        while let Some(&Reverse(QueueEvent { time_nanos, request })) = self.events.peek()
            && time_nanos <= end_nanos
        {
            self.events.pop();
            self.advance_clock(time_nanos);
            match (request.send_time_nanos, &mut self.frozen_requests) {
                (None, _) if request.load_generation == self.load_generation => self.handle_arrival(request),
                (None, _) => {}
                (Some(_), Some(frozen_requests)) => frozen_requests.push(request),
                (Some(send_time_nanos), None) => self.handle_completion(request, send_time_nanos),
            }
        }
        self.advance_clock(end_nanos);
    }

    fn advance_clock(&mut self, time_nanos: u64) {
        let elapsed_nanos = time_nanos - self.now_nanos;
        self.now_nanos = time_nanos;
        if self.in_flight > 0 {
            self.counters.busy_nanos += elapsed_nanos;
        }
        if self.blocked_job_count > 0 {
            self.counters.blocked_nanos += elapsed_nanos;
        }
    }

    fn schedule_arrival(&mut self, origin: RequestOrigin) {
        let delay_seconds = match origin {
            RequestOrigin::SynchronousJob => self.load.think_seconds * (0.5 + self.rng.f64()),
            RequestOrigin::PoissonArrival => -(1.0 - self.rng.f64()).ln() / self.load.arrivals_per_second,
            RequestOrigin::ExternalJob => 0.0,
        };
        let request = SimulatedRequest {
            origin,
            load_generation: self.load_generation,
            size_bytes: self.load.request_bytes,
            send_time_nanos: None,
        };
        self.events.push(Reverse(QueueEvent { time_nanos: self.now_nanos + convert_to_nanos(delay_seconds), request }));
    }

    fn handle_arrival(&mut self, request: SimulatedRequest) {
        match request.origin {
            RequestOrigin::SynchronousJob => self.blocked_job_count += 1,
            RequestOrigin::PoissonArrival => self.schedule_arrival(RequestOrigin::PoissonArrival),
            RequestOrigin::ExternalJob => return self.schedule_completion(request),
        }
        self.pending_requests.push_back(request);
        self.send_pending_request();
    }

    fn send_pending_request(&mut self) {
        if self.in_flight < self.max_in_flight
            && let Some(request) = self.pending_requests.pop_front()
        {
            self.in_flight += 1;
            self.counters.sent_count += 1;
            self.counters.depth_sum += self.in_flight;
            self.schedule_completion(request);
        }
    }

    fn schedule_completion(&mut self, request: SimulatedRequest) {
        let transfer_nanos = convert_to_nanos(request.size_bytes as f64 / self.device.bytes_per_second);
        self.channel_free_nanos = self.channel_free_nanos.max(self.now_nanos) + transfer_nanos;
        let Reverse(unit_free_nanos) = self.unit_free_nanos.pop().unwrap();
        let access_nanos = convert_to_nanos(self.device.access_seconds * (0.6 + 0.8 * self.rng.f64()));
        let time_nanos = unit_free_nanos.max(self.channel_free_nanos) + access_nanos;
        self.unit_free_nanos.push(Reverse(time_nanos));
        let request = SimulatedRequest { send_time_nanos: Some(self.now_nanos), ..request };
        self.events.push(Reverse(QueueEvent { time_nanos, request }));
    }

    fn handle_completion(&mut self, request: SimulatedRequest, send_time_nanos: u64) {
        if request.origin != RequestOrigin::ExternalJob {
            self.in_flight -= 1;
            self.blocked_job_count -= u64::from(request.origin == RequestOrigin::SynchronousJob);
            self.counters.completed_count += 1;
            self.counters.byte_count += request.size_bytes;
            self.counters.latency_nanos += self.now_nanos - send_time_nanos;
            self.send_pending_request();
        }
        if request.origin != RequestOrigin::PoissonArrival && request.load_generation == self.load_generation {
            self.schedule_arrival(request.origin);
        }
    }
}
