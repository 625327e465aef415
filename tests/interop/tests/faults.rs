//! Compares Seawall with no policy, when a server or its other callers misbehave.
//!
//! Each test makes the same calls in each [`Way`] at once, and each way has a server of its own.
//! Seawall has its defaults, but for one route's name. `docs/interop.md` has the results.

#![cfg(unix)]

use std::collections::HashSet;
use std::fmt;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::{Router, routing};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use seawall::file::PolicyFiles;
use seawall_interop::daemon::{Daemon, reserved_port};
use seawall_interop::{Gateway, signal};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// reqwest, with no policy.
    Bare,
    /// The same program on `seawall-reqwest`.
    Reqwest,
    /// The bare program, through the gateway.
    Gateway,
}

/// Runs a case in each way at once, and returns what came of each, in that order.
async fn each_way<T>(case: impl AsyncFn(Way) -> T) -> [T; 3] {
    tokio::join!(case(Way::Bare), case(Way::Reqwest), case(Way::Gateway)).into()
}

/// How long a caller waits, in milliseconds.
#[derive(Clone, Copy, Debug)]
enum Waits {
    Forever,
    /// It sets a timeout, which goes out in `grpc-timeout`.
    Stated(u64),
    /// It drops the call without a word.
    Unstated(u64),
}

const DEFAULTS: &str = "[defaults]";

struct Caller {
    url: String,
    plain: reqwest::Client,
    protected: Option<(seawall_reqwest::Client, Events)>,
    gateway: Option<Gateway>,
    _policy: tempfile::NamedTempFile,
}

impl Caller {
    async fn new(way: Way, url: &str) -> Self {
        Self::with_policy(way, url, DEFAULTS).await
    }

    async fn with_policy(way: Way, url: &str, text: &str) -> Self {
        let policy = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&policy, text).unwrap();
        // Loading the system's certificates would hold up the other ways.
        let local = |builder: reqwest::ClientBuilder| builder.no_proxy().tls_certs_only([]);
        let protected = (way == Way::Reqwest).then(|| {
            let files = PolicyFiles::new([policy.path()]).environment([]);
            let wall = Seawall::from_files(files).unwrap();
            let builder = seawall_reqwest::Client::builder(wall.dependency("upstream"));
            (builder.reqwest(local).build().unwrap(), Events::of(&wall))
        });
        let gateway = match way {
            Way::Gateway => {
                Some(Gateway::start(url, &["--policy", policy.path().to_str().unwrap()]).await)
            }
            _ => None,
        };
        let url = gateway.as_ref().map_or(url, |gateway| &gateway.url).to_owned();
        let plain = local(reqwest::Client::builder()).build().unwrap();
        Self { url, plain, protected, gateway, _policy: policy }
    }

    fn get(&self, path: &str, waits: Waits) -> BoxFuture<'static, Call> {
        self.call(Method::GET, path, waits)
    }

    fn call(&self, method: Method, path: &str, waits: Waits) -> BoxFuture<'static, Call> {
        let url = format!("{}{path}", self.url);
        let response = if let Some((client, _)) = &self.protected {
            let mut request = client.request(method, url);
            if let Waits::Stated(limit) = waits {
                request = request.timeout(ms(limit));
            }
            request.send().map(Result::ok).boxed()
        } else {
            let mut request = self.plain.request(method, url);
            if let Waits::Stated(limit) = waits {
                request = request.timeout(ms(limit)).header("grpc-timeout", format!("{limit}m"));
            }
            request.send().map(Result::ok).boxed()
        };
        let limit = ms(if let Waits::Unstated(limit) = waits { limit } else { 60_000 });
        Box::pin(async move {
            let began = Instant::now();
            let body = async { response.await?.error_for_status().ok()?.bytes().await.ok() };
            let has_succeeded = matches!(timeout(limit, body).await, Ok(Some(_)));
            Call { began, took: began.elapsed(), has_succeeded }
        })
    }

    /// Starts a call every `gap` milliseconds, whether or not the last has ended.
    async fn steadily(&self, count: u32, gap: u64, path: &str, waits: Waits) -> Calls {
        let mut calls = Vec::new();
        let start = Instant::now();
        for turn in 0..count {
            sleep_until(start + ms(gap) * turn).await;
            calls.push(tokio::spawn(self.get(path, waits)).map(Result::unwrap));
        }
        Calls(join_all(calls).await)
    }

    /// Teaches Seawall that the server usually answers quickly.
    async fn warm_up(&self) {
        assert_eq!(self.steadily(50, 5, "/quick", Waits::Forever).await.lost(), 0);
    }

    async fn has_opened_a_circuit(&self) -> bool {
        match (&self.protected, &self.gateway) {
            (Some((_, events)), _) => !events.named("Circuit").is_empty(),
            (_, Some(gateway)) => {
                gateway.admin("/metrics").await.contains("\nseawall_circuit_changes_total")
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy)]
struct Call {
    began: Instant,
    took: Duration,
    has_succeeded: bool,
}

struct Calls(Vec<Call>);

impl Calls {
    fn lost(&self) -> usize {
        self.0.iter().filter(|call| !call.has_succeeded).count()
    }

    fn slowest(&self) -> Duration {
        self.0.iter().map(|call| call.took).max().unwrap_or_default()
    }

    /// Whether these bare calls, which nothing in the test delays, came near their timeout. If so,
    /// the machine decided which calls were lost.
    fn show_a_stall(&self, timeout: u64) -> bool {
        let has_stalled = self.slowest() > ms(timeout / 2);
        if has_stalled {
            println!("the machine stalled, so the losses are not compared");
        }
        has_stalled
    }

    fn since(&self, time: Instant) -> Self {
        Self(self.0.iter().copied().filter(|call| call.began >= time).collect())
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost {} of {} (slowest {:.2?})", self.lost(), self.0.len(), self.slowest())
    }
}

/// A route that answers after so many milliseconds.
fn after(latency: u64) -> routing::MethodRouter {
    routing::get(move || wait(latency))
}

/// nginx as one process, so that a signal reaches all of it, in front of an application.
struct Nginx {
    config: String,
    address: SocketAddr,
    _port: TcpSocket,
}

impl Nginx {
    async fn before(application: Router) -> Self {
        let ((_port, address), backend) = (reserved_port(), serve(application).await);
        let config =
            format!("server {{ listen {address}; location / {{ proxy_pass {backend}; }} }}");
        Self { config, address, _port }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    async fn start(&self) -> Daemon {
        let process = Daemon::nginx("master_process off;", &self.config);
        let listens = async {
            while TcpStream::connect(self.address).await.is_err() {
                wait(10).await;
            }
        };
        timeout(ms(30_000), listens).await.expect("nginx starts");
        process
    }
}

const BATCH: usize = 1000;
const WORKERS: usize = 8;

/// Sends reads and writes by turns, and kills nginx after the first hundred. Returns the reads and
/// the writes.
async fn batch_through_a_restart(way: Way, downtime: u64) -> [Calls; 2] {
    let applied = Arc::<Mutex<Vec<String>>>::default();
    let record = applied.clone();
    let write = move |uri: http::Uri| {
        record.lock().push(uri.path().to_owned());
        wait(10)
    };
    let nginx = Nginx::before(Router::new().route("/{id}", after(10).post(write))).await;
    let process = nginx.start().await;
    let (caller, under_way) = (Caller::new(way, &nginx.url()).await, Notify::new());

    let start = |id| {
        if id == 100 {
            under_way.notify_one();
        }
        let method = if id % 2 == 0 { Method::GET } else { Method::POST };
        caller.call(method, &format!("/{id}"), Waits::Forever).map(move |call| (id, call))
    };
    let batch = stream::iter(0..BATCH).map(start).buffer_unordered(WORKERS).collect::<Vec<_>>();
    let restart = async {
        under_way.notified().await;
        process.signal("KILL");
        wait(downtime).await;
        nginx.start().await
    };
    let (calls, _process) = tokio::join!(batch, restart);

    let applied = applied.lock();
    let distinct: HashSet<_> = applied.iter().collect();
    assert_eq!(distinct.len(), applied.len(), "{way:?} ran a write twice");
    let [reads, writes] = [0, 1].map(|kind| {
        Calls(calls.iter().filter(|(id, _)| id % 2 == kind).map(|(_, call)| *call).collect())
    });
    println!("down for {downtime} ms, {way:?}: reads {reads}, writes {writes}");
    [reads, writes]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx; run .ci/interop"]
async fn a_batch_outlasts_a_restart_of_nginx() {
    // The gateway's calls are a handler's, so they can wait out the first but not the second.
    for downtime in [500, 3000] {
        let [bare, reqwest, gateway] =
            each_way(async |way| batch_through_a_restart(way, downtime).await).await;
        let lost = |[reads, writes]: &[Calls; 2]| reads.lost() + writes.lost();
        assert!(lost(&bare) > 2 * WORKERS, "the batch missed the restart");
        // A write that was in flight may have run, so it cannot be sent again.
        assert!(reqwest[0].lost() == 0 && reqwest[1].lost() <= WORKERS);
        assert!(lost(&gateway) <= lost(&bare) + WORKERS);
    }
}

#[derive(Clone, Copy, Debug)]
enum Others {
    /// They make 20 calls a second from the start, beside eight loops.
    Busy,
    /// They make one call a second, after one loop has been alone for four.
    Rare,
}

/// Loops on a URL that always gives 500. Returns the calls that the others lost, and the requests
/// that reached that URL.
async fn beside_a_loop(way: Way, others: Others) -> (usize, usize) {
    let (loops, alone_for, calls, gap) = match others {
        Others::Busy => (8, 0, 60, 50),
        Others::Rare => (1, 4000, 5, 1000),
    };
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let broken = move || {
        count.fetch_add(1, Relaxed);
        wait(10).map(|()| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new().route("/quick", after(5)).route("/broken", routing::get(broken));
    let caller = Arc::new(Caller::new(way, &serve(routes).await).await);
    caller.warm_up().await;

    let repeat = |caller: Arc<Caller>| async move {
        for _ in 0..10_000 {
            caller.get("/broken", Waits::Forever).await;
        }
    };
    let _loops: Vec<_> =
        (0..loops).map(|_| AbortOnDropHandle::new(tokio::spawn(repeat(caller.clone())))).collect();
    wait(alone_for).await;
    let calls = caller.steadily(calls, gap, "/quick", Waits::Forever).await;
    let (requests, opened) = (requests.load(Relaxed), caller.has_opened_a_circuit().await);
    println!("{others:?}, {way:?}: others {calls}, {requests} 500s, circuit opened: {opened}");
    (calls.lost(), requests)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn a_caller_that_loops_on_a_500_costs_the_others_nothing() {
    let ([bare, reqwest, gateway], rare_bare, rare_reqwest) = tokio::join!(
        each_way(async |way| beside_a_loop(way, Others::Busy).await),
        beside_a_loop(Way::Bare, Others::Rare),
        beside_a_loop(Way::Reqwest, Others::Rare),
    );
    for ((lost, requests), bare) in [(reqwest, bare), (gateway, bare), (rare_reqwest, rare_bare)] {
        assert!(lost == 0 && requests <= bare.1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "may fail: in an old outage, a handler's call is refused unless a probe is due"]
async fn shortfall_a_loop_on_a_500_costs_the_gateways_rare_callers_nothing() {
    assert_eq!(beside_a_loop(Way::Gateway, Others::Rare).await.0, 0);
}

const IMPATIENCE: [Waits; 2] = [Waits::Stated(200), Waits::Unstated(200)];
const LONG_ALONE: u32 = 7000;

/// Callers give a URL that takes 600 ms too little time, and patient ones join them after
/// `alone_for`. Returns the calls that the patient ones lost, and whether a circuit opened.
async fn beside_impatience(way: Way, waits: Waits, alone_for: u32) -> (usize, bool) {
    let routes = Router::new().route("/quick", after(5)).route("/slow", after(600));
    let caller = Caller::new(way, &serve(routes).await).await;
    caller.warm_up().await;
    let (_, patient) = tokio::join!(
        caller.steadily((alone_for + 3000) / 20, 20, "/slow", waits),
        wait(alone_for.into()).then(|()| caller.steadily(15, 200, "/slow", Waits::Forever)),
    );
    let opened = caller.has_opened_a_circuit().await;
    println!(
        "{waits:?} alone for {alone_for} ms, {way:?}: patient {patient}, circuit opened: {opened}"
    );
    (patient.lost(), opened)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn impatient_callers_cost_patient_ones_nothing() {
    let runs = IMPATIENCE.map(async |waits| {
        let together = each_way(async |way| beside_impatience(way, waits, 0).await).await;
        assert_eq!(together, [(0, false); 3]);
        // With nobody answered for so long the circuit may open, but it must let the patient through.
        let alone = [Way::Bare, Way::Reqwest].map(|way| beside_impatience(way, waits, LONG_ALONE));
        assert!(join_all(alone).await.iter().all(|&(lost, _)| lost == 0));
    });
    join_all(runs).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "fails: in an old outage, a handler's call is refused unless a probe is due"]
async fn shortfall_impatient_callers_who_were_alone_cost_the_gateways_patient_ones_nothing() {
    let runs = IMPATIENCE.map(|waits| beside_impatience(Way::Gateway, waits, LONG_ALONE));
    assert!(join_all(runs).await.iter().all(|&(lost, _)| lost == 0));
}

/// The pause is longer than the timeout, so every call that is in flight runs out of time.
const PAUSE: u64 = 2500;
const PAUSED_TIMEOUT: u64 = 2000;

/// Lets calls flow for a second, and then stops a process for a while. Returns when it went on.
async fn pause(send: impl Fn(&str)) -> Instant {
    wait(1000).await;
    send("STOP");
    wait(PAUSE).await;
    send("CONT");
    Instant::now()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nginx; run .ci/interop"]
async fn a_paused_server_or_gateway_is_used_again_at_once() {
    let case = async |way, pauses_gateway: bool| {
        let nginx = Nginx::before(Router::new().route("/quick", after(100))).await;
        let process = nginx.start().await;
        let caller = Caller::new(way, &nginx.url()).await;
        caller.warm_up().await;
        let send = |name: &str| match caller.gateway.as_ref().filter(|_| pauses_gateway) {
            Some(gateway) => signal(gateway.process.id().unwrap(), name),
            None => process.signal(name),
        };
        let (calls, resumed) = tokio::join!(
            caller.steadily(250, 20, "/quick", Waits::Stated(PAUSED_TIMEOUT)),
            pause(send)
        );
        let (later, opened) = (calls.since(resumed), caller.has_opened_a_circuit().await);
        let paused = if pauses_gateway { "gateway" } else { "nginx" };
        println!("{paused} paused, {way:?}: {calls}, afterwards {later}, circuit opened: {opened}");
        (calls.lost(), later)
    };
    let ([bare, reqwest, gateway], paused_gateway) =
        tokio::join!(each_way(async |way| case(way, false).await), case(Way::Gateway, true));
    assert!(bare.0 > 0, "no call met the pause");
    if bare.1.show_a_stall(PAUSED_TIMEOUT) {
        return;
    }
    for (lost, later) in [reqwest, gateway, paused_gateway] {
        // Each pause has its own length, and half a second more of it costs 25 calls.
        assert!(lost <= bare.0 + 25 && later.lost() == 0);
    }
}

const PROGRAM_WORKERS: usize = 32;

/// The process that the next test pauses. Run by itself, it does nothing.
#[tokio::test]
#[ignore = "is part of another test"]
async fn program() {
    let Ok(order) = std::env::var("SEAWALL_TEST_PROGRAM") else { return };
    let (way, url) = order.split_once(' ').unwrap();
    let caller = Caller::new(if way == "Bare" { Way::Bare } else { Way::Reqwest }, url).await;
    caller.warm_up().await;
    eprintln!("ready");
    let calls =
        stream::repeat_with(|| caller.get("/quick", Waits::Stated(PAUSED_TIMEOUT))).take(640);
    let calls = Calls(calls.buffer_unordered(PROGRAM_WORKERS).collect().await);
    eprintln!("{} {}", calls.lost(), caller.has_opened_a_circuit().await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn a_paused_program_does_not_blame_its_server() {
    let case = async |way: Way| {
        let url = serve(Router::new().route("/quick", after(100))).await;
        let mut process = tokio::process::Command::new(std::env::current_exe().unwrap())
            .args(["program", "--exact", "--ignored", "--nocapture"])
            .env("SEAWALL_TEST_PROGRAM", format!("{way:?} {url}"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "ready");
        pause(|name| signal(process.id().unwrap(), name)).await;
        let line = lines.next_line().await.unwrap().unwrap();
        let (lost, opened) = line.split_once(' ').unwrap();
        println!("program paused, {way:?}: lost {lost} of 640, circuit opened: {opened}");
        (lost.parse::<usize>().unwrap(), opened == "true")
    };
    let (_, (lost, opened)) = tokio::join!(case(Way::Bare), case(Way::Reqwest));
    // Whether a call in flight sees its answer or its timer first is a matter of chance.
    assert!(lost <= PROGRAM_WORKERS && !opened);
}

/// Offers one route twice what it can do, beside a cheap one. Returns the calls to each.
async fn overload(way: Way, policy: &str) -> [Calls; 2] {
    // A queue that does 50 jobs a second, and finishes those whose callers have left.
    let free_at = Arc::new(Mutex::new(Instant::now()));
    let job = move || {
        let mut free_at = free_at.lock();
        *free_at = Instant::now().max(*free_at) + ms(20);
        sleep_until(*free_at)
    };
    let routes = Router::new().route("/quick", after(5)).route("/heavy", routing::get(job));
    let caller = Caller::with_policy(way, &serve(routes).await, policy).await;
    caller.warm_up().await;
    let (heavy, cheap) = tokio::join!(
        caller.steadily(1000, 10, "/heavy", Waits::Stated(OVERLOAD_TIMEOUT)),
        caller.steadily(250, 40, "/quick", Waits::Stated(OVERLOAD_TIMEOUT)),
    );
    println!("{way:?}: heavy {heavy}, cheap {cheap}");
    [heavy, cheap]
}

const OVERLOAD_TIMEOUT: u64 = 1000;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn an_overloaded_route_with_a_name_costs_a_cheap_one_nothing() {
    // The gateway has a limit on each side, and each needs the name.
    let policy = "dependencies.upstream.operations.heavy.route = 'GET /heavy'
                  server.operations.heavy.route = 'GET /heavy'";
    let [bare, reqwest, gateway] = each_way(async |way| overload(way, policy).await).await;
    assert!(bare[0].lost() > 500, "the route was not overloaded");
    if !bare[1].show_a_stall(OVERLOAD_TIMEOUT) {
        for [heavy, cheap] in [reqwest, gateway] {
            // Two calls in a hundred are left to chance.
            assert!(heavy.lost() < bare[0].lost() && cheap.lost() <= 5);
        }
    }
}

/// With no names the routes cannot be told apart, so cheap calls are shed too.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "is slow; run .ci/interop"]
async fn an_overloaded_route_with_no_name_loses_fewer_calls_in_all() {
    let [bare, reqwest, gateway] = each_way(async |way| overload(way, DEFAULTS).await).await;
    let lost = |[heavy, cheap]: &[Calls; 2]| heavy.lost() + cheap.lost();
    if !bare[1].show_a_stall(OVERLOAD_TIMEOUT) {
        assert!(lost(&reqwest) < lost(&bare) && lost(&gateway) < lost(&bare));
    }
}
