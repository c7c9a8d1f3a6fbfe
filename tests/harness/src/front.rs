//! What stands before a server that indexes over HTTP, as a reverse proxy would: a login and a
//! limit on size. It notes where requests began, so that what is stored can be read as batches.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::{Asked, Message, Mode, Proxy, Reply, StandIn};

#[derive(Default)]
pub struct Rules {
    pub is_refusing: bool,
    pub max_bytes: Option<usize>,
    first_ids: HashSet<String>,
}

pub struct Front {
    pub rules: Arc<Mutex<Rules>>,
    pub proxy: Proxy,
    _server: StandIn,
}

impl Front {
    /// In a request, a point's id follows `id_marker`. `refusal` is the server's answer to a bad login.
    pub fn new(
        (authorization, refusal): (&'static str, fn() -> Reply),
        id_marker: &'static str,
        behind: impl Fn(Asked) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let rules = Arc::<Mutex<Rules>>::default();
        let shared = rules.clone();
        let server = StandIn::start(move |asked| {
            {
                let rules = shared.lock().unwrap();
                if rules.is_refusing || asked.header("authorization") != Some(authorization) {
                    return refusal();
                }
                if rules.max_bytes.is_some_and(|max| asked.body.len() > max) {
                    return Reply::new(413, "");
                }
            }
            let text = String::from_utf8_lossy(&asked.body);
            let first_id = text
                .split_once(id_marker)
                .and_then(|(_, rest)| rest.split('"').next());
            shared
                .lock()
                .unwrap()
                .first_ids
                .extend(first_id.map(String::from));
            behind(asked)
        });
        Self {
            rules,
            proxy: Proxy::to(server.address),
            _server: server,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.proxy.address())
    }

    pub fn set_silent(&mut self, silent: bool) {
        self.proxy.set(if silent {
            Mode::BlackHole
        } else {
            Mode::Forward
        });
    }

    /// An array for each request. An index has no order, so they come by their ids.
    pub fn as_batches(&self, stored: Vec<(String, String)>) -> Vec<Message> {
        let parsed = stored.iter().map(|(id, point)| {
            let (stream, number) = id.rsplit_once(':').unwrap();
            (stream, number.parse::<u64>().unwrap(), id, &**point)
        });
        let mut points = Vec::from_iter(parsed);
        points.sort_unstable();
        let rules = self.rules.lock().unwrap();
        let batches =
            points.chunk_by(|a, b| (a.0, a.1 + 1) == (b.0, b.1) && !rules.first_ids.contains(b.2));
        batches
            .map(|batch| Message {
                value: Some(
                    format!(
                        "[{}]",
                        Vec::from_iter(batch.iter().map(|it| it.3)).join(",")
                    )
                    .into(),
                ),
                headers: vec![(
                    "sdp-batch-id".into(),
                    Some(format!("{}:{}", batch[0].2, batch.len()).into()),
                )],
                ..Message::default()
            })
            .collect()
    }
}
