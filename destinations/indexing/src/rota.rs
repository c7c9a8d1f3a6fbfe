//! Which of a server's nodes is next, and how each has fared. It outlasts a connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::verdict::Setback;

/// For this long after its own setback, a node is no better than one that throttles or refuses now.
/// Without that, a cluster that is busy as a whole would get a new connection with each request.
const REST: Duration = Duration::from_secs(10);

/// Nodes are known by their place in `url`. Its clones are the same rota.
#[derive(Clone, Debug)]
pub struct Rota(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    latest: usize,
    nodes: Vec<Standing>,
}

#[derive(Clone, Debug, Default)]
struct Standing {
    rests_until: Option<Instant>,
    /// The end of the pause that it has asked for, and its words.
    pause: Option<(Instant, String)>,
}

/// It is no setting, so it never makes two servers differ.
impl PartialEq for Rota {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Rota {
    /// It begins anywhere, so that many forwarders spread over the nodes.
    pub fn new(nodes: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            latest: getrandom::u32().unwrap_or(0) as usize % nodes.max(1),
            nodes: vec![Standing::default(); nodes],
        })))
    }

    /// Every node, beginning after the one that was chosen last. Those that rest come behind.
    pub fn order(&self) -> Vec<usize> {
        let (state, now) = (self.0.lock(), Instant::now());
        let count = state.nodes.len();
        let mut order = Vec::from_iter((1..=count).map(|step| (state.latest + step) % count));
        order.sort_by_key(|&node| state.nodes[node].rests_until.filter(|until| now < *until));
        order
    }

    pub fn note_chosen(&self, node: usize) {
        self.0.lock().latest = node;
    }

    pub fn note_failure(&self, node: usize) {
        let rests_until = &mut self.0.lock().nodes[node].rests_until;
        *rests_until = (*rests_until).max(Some(Instant::now() + REST));
    }

    pub fn note_setback(&self, node: usize, setback: &Setback) {
        match setback {
            Setback::TooLarge(_) | Setback::Rejected(_) => return,
            Setback::Busy {
                cause,
                wait: Some(wait),
            } => {
                let (standing, until) = (&mut self.0.lock().nodes[node], Instant::now() + *wait);
                standing.pause = standing.pause.take().max(Some((until, cause.clone())));
                standing.rests_until = standing.rests_until.max(Some(until));
            }
            _ => {}
        }
        self.note_failure(node);
    }

    /// Fails for as long as the node has asked to be left alone.
    pub fn check_pause(&self, node: usize) -> Result<(), Setback> {
        let now = Instant::now();
        match &self.0.lock().nodes[node].pause {
            Some((until, cause)) if now < *until => Err(Setback::Busy {
                cause: cause.clone(),
                wait: Some(*until - now),
            }),
            _ => Ok(()),
        }
    }

    /// How soon another node is worth a try. `None` if there is no other.
    pub fn wait_for_other_than(&self, node: usize) -> Option<Duration> {
        let (state, now) = (self.0.lock(), Instant::now());
        let others = state.nodes.iter().enumerate().filter(|it| it.0 != node);
        let rest = |it: &Standing| it.rests_until.unwrap_or(now).saturating_duration_since(now);
        others.map(|(_, standing)| rest(standing)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_connection_begins_with_the_next_node_that_has_not_just_failed() {
        let rota = Rota::new(3);
        rota.note_chosen(1);
        assert_eq!(rota.order(), [2, 0, 1]);
        rota.note_failure(2);
        assert_eq!(rota.order(), [0, 1, 2]);
    }

    #[test]
    fn a_node_that_asked_for_a_pause_is_not_worth_a_try_until_that_is_over() {
        let (rota, cause) = (Rota::new(2), "busy".into());
        assert_eq!(rota.wait_for_other_than(0), Some(Duration::ZERO));
        let wait = Some(10 * REST);
        rota.note_setback(1, &Setback::Busy { cause, wait });
        assert!(rota.wait_for_other_than(0) > Some(REST));
        assert!(rota.check_pause(0).is_ok() && rota.check_pause(1).is_err());
        assert_eq!(Rota::new(1).wait_for_other_than(0), None);
    }
}
