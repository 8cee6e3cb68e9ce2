//! The wording of reports, from states that are written out here.

use super::*;

const SUM: &str = "sum at main.rs:20";

fn busy(rank: usize) -> State {
    State { rank, ..State::default() }
}

fn waiting(rank: usize, call: &str, need: Need, collectives: u64) -> State {
    let wait =
        Wait { call: call.into(), note: String::new(), need, entered: vec![(0, collectives)] };
    State { wait: Some(wait), ..busy(rank) }
}

/// In the `number`th collective of the whole job.
fn collective(rank: usize, call: &str, number: u64) -> State {
    let leaving = call == "the shutdown";
    waiting(rank, call, Need::Collective { group: 0, members: None, leaving }, number)
}

fn receiving(rank: usize, peer: usize) -> State {
    waiting(rank, "halo at main.rs:10", Need::Messages { peers: vec![peer] }, 0)
}

/// Four ranks a node, each with its own GPU.
fn place(rank: usize) -> Place {
    let node = rank as u64 / 4;
    Place { host: format!("node{node}"), node, devices: format!("gpu{}", rank % 4) }
}

fn error_from(
    only_node: Option<u64>,
    cause: Cause,
    size: usize,
    states: impl IntoIterator<Item = State>,
) -> Error {
    let states = &states.into_iter().map(|state| (state.rank, state)).collect();
    let places = &(0..size).map(place).collect::<Vec<_>>();
    Report { cause, deadline: Duration::from_secs(5), states, places, only_node }.error()
}

fn report(cause: Cause, size: usize, states: impl IntoIterator<Item = State>) -> Vec<String> {
    let text = error_from(None, cause, size, states).to_string();
    text.lines().map(|line| line.trim().to_owned()).collect()
}

#[test]
fn one_silent_rank_of_55_takes_three_lines() {
    let states = (0..55).filter(|&rank| rank != 17).map(|rank| collective(rank, SUM, 9));
    let expected = [
        "no progress for 5 s (KERNWEAVE_DEADLINE); the job is held up by rank 17",
        "rank 17 (node4, gpu1) is silent: stopped, gone or out of reach",
        "ranks 0-16, 18-54 are in sum at main.rs:20, waiting for rank 17",
    ];
    assert_eq!(report(Cause::Deadline, 55, states), expected);
}

#[test]
fn a_chain_of_waits_is_blamed_on_its_end_and_shows_the_nearest_link_first() {
    let states = (0..54).map(|rank| receiving(rank, rank + 1)).chain([busy(54)]);
    let lines = report(Cause::Deadline, 55, states);
    assert!(lines[0].ends_with("held up by rank 54"), "{lines:#?}");
    assert_eq!(lines[1], "rank 54 (node13, gpu2) is busy or in the program's own code");
    assert_eq!(lines[3], "rank 53: waiting for rank 54");
    assert_eq!(lines[9..], ["and 48 more like these"]);
}

#[test]
fn a_cycle_leaves_out_the_ranks_that_only_lead_into_it() {
    let states = [receiving(0, 3), receiving(1, 2), receiving(2, 3), receiving(3, 1)];
    let lines = report(Cause::Deadlock, 4, states);
    assert_eq!(lines[0], "the ranks wait for each other");
    assert_eq!(lines.last().unwrap(), "cycle: rank 1 → 2 → 3 → 1");
}

#[test]
fn a_cycle_may_pass_through_a_collective() {
    let lines = report(Cause::Deadlock, 2, [collective(0, SUM, 1), receiving(1, 0)]);
    assert_eq!(lines.last().unwrap(), "cycle: rank 0 → 1 → 0");
}

#[test]
fn a_long_cycle_is_abridged() {
    let lines = report(Cause::Deadlock, 55, (0..55).map(|rank| receiving(rank, (rank + 1) % 55)));
    let expected = "cycle: rank 0 → 1 → 2 → 3 → 4 → 5 → (47 more) → 53 → 54 → 0";
    assert_eq!(lines.last().unwrap(), expected);
}

#[test]
fn two_paths_to_one_rank_are_no_cycle() {
    let both = waiting(0, "halo at main.rs:10", Need::Messages { peers: vec![1, 2] }, 0);
    let lines = report(Cause::Deadline, 4, [both, receiving(1, 3), receiving(2, 3), busy(3)]);
    assert!(lines[0].ends_with("held up by rank 3"), "{lines:#?}");
    assert!(!lines.concat().contains("cycle"), "{lines:#?}");
}

#[test]
fn a_disagreement_shows_both_sides_with_the_rarer_first() {
    let call = |rank| if rank == 2 { "max at main.rs:21" } else { SUM };
    let expected = [
        "the ranks disagree",
        "rank 2 is in max at main.rs:21",
        "ranks 0-1, 3 are in sum at main.rs:20",
    ];
    let states = (0..4).map(|rank| collective(rank, call(rank), 3));
    assert_eq!(report(Cause::Disagreement, 4, states), expected);
}

#[test]
fn leaving_is_early_only_if_most_ranks_stay() {
    let headline = |leavers| {
        let call = |rank| if rank < leavers { "the shutdown" } else { SUM };
        report(Cause::Disagreement, 4, (0..4).map(|rank| collective(rank, call(rank), 3))).remove(0)
    };
    assert_eq!(headline(1), "rank 0 left early");
    assert_eq!(headline(3), "the ranks disagree");
}

#[test]
fn a_kernel_that_never_ends_is_named_with_its_device() {
    let kernel = Need::Device { what: "kernel spin on gpu1".into() };
    let states = [collective(0, SUM, 1), waiting(1, "sync at main.rs:19", kernel, 0)];
    let lines = report(Cause::Deadline, 2, states);
    assert!(lines[0].ends_with("held up by rank 1"), "{lines:#?}");
    let line = "rank 1 (node0, gpu1) is in sync at main.rs:19, waiting for kernel spin on gpu1";
    assert!(lines.contains(&line.to_owned()), "{lines:#?}");
}

#[test]
fn a_region_is_shown_once_with_the_two_calls_before_it() {
    let latest = ["region at main.rs:8", "c at main.rs:7", "b at main.rs:6", "a at main.rs:5"];
    let region = Some("region \"mesh\" at main.rs:8".into());
    let state = State { region, latest: latest.map(String::from).into(), ..busy(0) };
    let expected = [
        "rank 0 (node0, gpu0) is in region \"mesh\" at main.rs:8",
        "after c at main.rs:7, after b at main.rs:6",
    ];
    assert_eq!(report(Cause::Deadline, 1, [state])[1..], expected);
}

#[test]
fn a_collective_of_some_ranks_waits_only_for_its_members() {
    let need = Need::Collective { group: 0, members: Some(vec![0, 2]), leaving: false };
    let lines = report(Cause::Deadline, 3, [waiting(0, SUM, need, 1), busy(1), busy(2)]);
    assert!(lines[0].ends_with("held up by rank 2"), "{lines:#?}");
}

#[test]
fn ranks_that_could_not_be_asked_are_not_called_silent() {
    let inside = |rank| State { region: Some("region \"io\" at main.rs:8".into()), ..busy(rank) };
    let text = error_from(Some(0), Cause::Deadline, 8, (0..3).map(inside)).to_string();
    assert!(text.contains("rank 3 (node0, gpu3) is silent"), "{text}");
    assert!(text.ends_with("ranks 4-7 on other hosts could not be asked"), "{text}");
}

#[test]
fn a_thousand_different_states_fit_on_a_screen() {
    let states = (0..1000).map(|rank| collective(rank, &format!("sum at main.rs:{rank}"), 1));
    let lines = report(Cause::Disagreement, 1000, states);
    assert!(lines.len() <= 24, "{lines:#?}");
    assert!(lines.last().unwrap().starts_with("ranks 8-999 are elsewhere"), "{lines:#?}");
}

#[test]
fn scattered_ranks_are_abridged_and_counted() {
    let even = (0..100).step_by(2).collect();
    assert_eq!(name(&even), "ranks 0, 2, 4, 6, 8, …, 98 (50 in all)");
}

#[test]
fn only_a_deadline_is_an_error_of_that_kind() {
    let error = |cause| error_from(None, cause, 2, [receiving(0, 1), receiving(1, 0)]);
    assert!(matches!(error(Cause::Deadline), Error::Deadline(_)));
    assert!(matches!(error(Cause::Deadlock), Error::Ranks(_)));
    assert!(matches!(error(Cause::Disagreement), Error::Ranks(_)));
}

#[test]
fn a_position_is_one_line_with_the_peer_and_the_call_before() {
    let latest = vec!["halo at main.rs:10".into(), SUM.into()];
    let line = position(&State { latest, ..receiving(5, 4) }, &place(5));
    let expected = "rank 5 (node1, gpu1) is in halo at main.rs:10, waiting for rank 4, after sum at main.rs:20";
    assert_eq!(line, expected);
}
