//! What rkind costs while there is nothing to do. `SOAK_RESOURCES` sets how many resources the operator has, and with
//! `SOAK_OWN_ENGINES=true` each has a connection of its own, behind TLS.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use regex::bytes::Regex;
use rkind::model::resource::Permissions;
use serde_json::{Value, json};

use crate::setting;
use crate::support::relay::{CREATE_SECRET, Relay};
use crate::support::{Background, Cluster, eventually, free_port, node_image, run};

fn resource(index: usize) -> Value {
    let metadata = json!({"name": format!("r{index:04}"), "namespace": "default"});
    let spec = json!({"image": node_image(), "stopped": true, "networking": {"apiServerAddress": "0.0.0.0"}});
    json!({"apiVersion": "rkind.dev/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec})
}

fn cluster_name(index: usize) -> String {
    Permissions::default().cluster_name(&serde_json::from_value(resource(index)).unwrap())
}

/// A fake engine on which every resource has a copy of the first one's real, stopped cluster. It takes no writes.
fn mirror(client: &mut UnixStream, engine: &str, answers: &Mutex<HashMap<String, Vec<u8>>>) -> std::io::Result<()> {
    let head: Vec<String> =
        BufReader::new(&*client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.strip_prefix("GET ")?.split(' ').next()) else { return Ok(()) };
    if path.contains("/events") {
        client.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        return client.read(&mut [0]).map(drop);
    }
    let index = path.split_once("default-r").map_or(0, |(_, rest)| rest[..4].parse().unwrap());
    let path = path.replace(&cluster_name(index), &cluster_name(0));
    let ask = || {
        let (mut server, mut answer) = (UnixStream::connect(engine).unwrap(), Vec::new());
        write!(server, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| server.read_to_end(&mut answer)).unwrap();
        answer
    };
    let mut answer = answers.lock().unwrap().entry(path.clone()).or_insert_with(ask).clone();
    static FIRST: LazyLock<[Regex; 2]> =
        LazyLock::new(|| [&cluster_name(0), "default/r0000"].map(|name| Regex::new(name).unwrap()));
    for (from, to) in FIRST.iter().zip([cluster_name(index), format!("default/r{index:04}")]) {
        answer = from.replace_all(&answer, to.as_bytes()).into_owned();
    }
    client.write_all(&answer)
}

/// Resident memory in MiB, and CPU time in milliseconds.
fn usage(process: &Background) -> (u64, u64) {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    let field = |index: usize| stat.split(' ').nth(index).unwrap().parse::<u64>().unwrap();
    (field(23) / 256, (field(13) + field(14)) * 10)
}

#[test]
#[ignore = "mirrors the lab's socket"]
fn an_operator_with_many_converged_resources_is_small_and_writes_nothing() {
    let (count, management) = (setting("SOAK_RESOURCES", 200), Cluster::running("idle", &json!({})));
    let mut first = Cluster::named("first");
    first.name = cluster_name(0);
    run(&mut management.program("kubectl", "apply -f -"), &management.rkind("schema --crd").ok()).ok();
    management.kubectl("wait --for=condition=Established crd/clusters.rkind.dev").ok();
    let (engine, port) = (std::env::var("DOCKER_HOST").unwrap(), free_port());
    let start = |host: &str| {
        Background(
            management
                .command(&format!("operator --engines default,remote --listen 127.0.0.1:{port}"))
                .env("DOCKER_HOST", host)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let settled = |count| {
        eventually(|| management.kubectl("get clusters.rkind.dev"), |table| table.matches("Stopped").count() == count)
    };

    let real = start(&engine);
    management.create(&json!([resource(0)]));
    settled(1);
    drop(real);
    let (listener, answers) = (UnixListener::bind(management.path("fake.sock")).unwrap(), Arc::new(Mutex::default()));
    std::thread::spawn(move || {
        for (mut client, (engine, answers)) in
            listener.incoming().flatten().zip(std::iter::repeat((engine.replace("unix://", ""), answers)))
        {
            std::thread::spawn(move || mirror(&mut client, &engine, &answers));
        }
    });
    let fake = format!("unix://{}", management.path("fake.sock").display());
    let (relay, mut resources) = (Relay::to(&management, &fake), (1..count).map(resource).collect::<Vec<_>>());
    management.kubectl(CREATE_SECRET).ok();
    for resource in resources.iter_mut().filter(|_| setting("SOAK_OWN_ENGINES", false)) {
        resource["spec"]["engine"] = json!({"remote": {"endpoint": relay.endpoint, "tlsSecret": "keys"}});
    }
    management.create(&resources.into());
    let (operator, began) = (start(&fake), Instant::now());
    settled(count);
    let (took, after_converging) = (began.elapsed(), usage(&operator).0);
    std::thread::sleep(Duration::from_secs(3));

    let requests = |verbs: &[&str]| {
        let metrics = management.kubectl("get --raw /metrics").ok();
        let is_ours =
            |line: &&str| ["\"rkind.dev\"", "\"events.k8s.io\"", "\"secrets\""].iter().any(|word| line.contains(word));
        let counted = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total") && verbs.iter().any(|verb| line.contains(verb)))
            .filter(is_ours);
        counted.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum::<usize>()
    };
    let (writes, reads) = (|| requests(&["POST", "PUT", "PATCH", "APPLY", "DELETE"]), || requests(&["GET"]));
    let (written, read) = (writes(), reads());
    // A restart makes it pass over every resource again.
    drop(operator);
    let operator = start(&fake);
    let passes = format!("rkind_passes_total{{result=\"success\"}} {count}\n");
    eventually(
        || run(&mut management.program("curl", &format!("-s http://127.0.0.1:{port}/metrics")), ""),
        |metrics| metrics.contains(&passes),
    );
    let busy = usage(&operator).1;
    std::thread::sleep(Duration::from_secs(30));
    let (memory, cpu) = usage(&operator);
    println!("{count} resources: {written} writes in {took:.1?} and {after_converging} MiB to converge");
    println!(
        "after a restart: {} reads, {} writes, {memory} MiB, {} ms of CPU in 30 s",
        reads() - read,
        writes() - written,
        cpu - busy
    );
    // A connection of its own costs each resource some more.
    let limit = if setting("SOAK_OWN_ENGINES", false) { 64 } else { 48 } * count.div_ceil(200) as u64;
    assert!(written >= count && writes() == written && memory.max(after_converging) < limit);
}

#[test]
fn a_watch_sleeps() {
    let cluster = Cluster::running("sleeps", &json!({}));
    let watch = Background(cluster.command("apply -q -f cluster.yaml --watch").spawn().unwrap());
    std::thread::sleep(Duration::from_secs(5));
    let before = usage(&watch).1;
    std::thread::sleep(Duration::from_secs(30));
    let (memory, cpu) = usage(&watch);
    println!("{memory} MiB, {} ms of CPU in 30 s", cpu - before);
    assert!(cpu - before < 100);
}
