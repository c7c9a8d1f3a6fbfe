//! Finds a broker that answers, and the broker that owns a topic.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use pulsar::proto::CommandLookupTopic;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_lookup_topic_response::LookupType;

use super::access::Access;
use super::failure::Failure;
use super::history::History;
use super::settings::urls_in;
use super::socket::{Address, Socket, Step, command};

/// How long one host, or one partition, is tried alone.
const HEAD_START: Duration = Duration::from_secs(1);
/// The Java client's limit.
const MAX_REDIRECTS: usize = 20;

/// The hosts of one service URL, as one connection to one topic uses them.
pub struct Cluster {
    pub service_url: String,
    pub access: Access,
    hosts: Vec<Address>,
    history: Arc<History>,
}

impl Cluster {
    /// It begins with the host after the one that the last connection used. That one may answer
    /// every question and store nothing, as a sick proxy does.
    pub fn new(service_url: &str, topic: &str, access: Access) -> Result<Self, String> {
        let hosts: Option<_> = urls_in(service_url).map(|url| Address::of(&url)).collect();
        let history = History::of(service_url, topic);
        history.last_host.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            hosts: hosts.ok_or_else(|| format!("{service_url:?} is not a list of hosts"))?,
            service_url: service_url.into(),
            access,
            history,
        })
    }

    /// Logs in to the hosts in turn, from the one that answered last, until `ask` succeeds at one.
    pub async fn ask_any_host<T, Asking: Future<Output = Result<T, Failure>>>(
        &self,
        ask: impl Fn(Socket) -> Asking,
    ) -> Result<T, Failure> {
        let (last_host, count, ask) = (&self.history.last_host, self.hosts.len(), &ask);
        let first = last_host.load(Ordering::Relaxed) % count;
        let tries = (first..first + count).map(|turn| async move {
            let index = turn % count;
            let answer = ask(Socket::open(&self.access, self.hosts[index].clone()).await?).await?;
            last_host.store(index, Ordering::Relaxed);
            Ok(answer)
        });
        first_success(tries).await.map_err(|failures| {
            let mut causes = Vec::from_iter(failures.iter().map(|it| it.cause.clone()));
            causes.dedup();
            Failure::most_telling(failures).reworded(|_| causes.join("; "))
        })
    }

    /// A socket to the broker that owns the topic, which is one partition or not partitioned.
    /// `listener` picks among the addresses that the brokers advertise.
    pub async fn owner_of(&self, topic: &str, listener: Option<&str>) -> Result<Socket, Failure> {
        (self.ask_any_host(|socket| self.look_up(socket, topic, listener))).await
    }

    async fn look_up(
        &self,
        mut socket: Socket,
        topic: &str,
        listener: Option<&str>,
    ) -> Result<Socket, Failure> {
        let host = socket.address.clone();
        let mut authoritative = false;
        for _ in 0..MAX_REDIRECTS {
            let request = command(Type::Lookup, |command| {
                command.lookup_topic = Some(CommandLookupTopic {
                    topic: topic.into(),
                    authoritative: Some(authoritative),
                    advertised_listener_name: listener.map(Into::into),
                    ..Default::default()
                });
            });
            let what = "the lookup of";
            let answer = socket.ask(Step { what, topic }, request).await?;
            let found = answer.lookup_topic_response.unwrap_or_default();
            if found.error.is_some() || found.response() == LookupType::Failed {
                return Err(socket.refusal(topic, found.error(), found.message()));
            }
            let (url, kind) = match self.access.is_tls {
                true => (found.broker_service_url_tls(), "pulsar+ssl"),
                false => (found.broker_service_url(), "pulsar"),
            };
            let mut next = Address::of(url).ok_or_else(|| {
                let cause = format!("{topic}: its broker advertises no {kind}:// address");
                socket.address.blame(&cause)
            })?;
            if found.proxy_through_service_url() || socket.address.behind.is_some() {
                next = Address {
                    behind: Some(format!("{}:{}", next.host, next.port)),
                    ..host.clone()
                };
            }
            if next != socket.address {
                let advice = "check the address that it advertises, and listenerName";
                let reword =
                    |it: &str| format!("cannot reach the broker of {topic}: {it}; {advice}");
                let opened = Socket::open(&self.access, next).await;
                socket = opened.map_err(|failure| failure.reworded(reword))?;
            }
            if found.response() == LookupType::Connect {
                return Ok(socket);
            }
            authoritative = found.authoritative();
        }
        let cause =
            format!("{topic}: the brokers keep redirecting the lookup; see the brokers' logs");
        Err(host.blame(&cause).into())
    }
}

/// Starts the tries in turn, each when the last has failed or has had its head start. A slow one
/// goes on meanwhile, until its own deadline.
pub async fn first_success<T>(
    mut tries: impl Iterator<Item = impl Future<Output = Result<T, Failure>>>,
) -> Result<T, Vec<Failure>> {
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        let next = match tries.next() {
            Some(next_try) => {
                running.push(next_try);
                match tokio::time::timeout(HEAD_START, running.next()).await {
                    Ok(next) => next,
                    Err(_) => continue,
                }
            }
            None => running.next().await,
        };
        match next {
            Some(Ok(found)) => return Ok(found),
            Some(Err(failure)) => failures.push(failure),
            None => return Err(failures),
        }
    }
}

/// The test brokers never redirect a lookup and have no proxy, so these are played here.
#[cfg(test)]
mod tests {
    use futures::SinkExt;
    use pulsar::message::{Codec, Message as Frame};
    use pulsar::proto::{CommandLookupTopicResponse, ServerError};
    use sdp_net::{Dialer, Proxy, Tls, Waits};
    use tokio::net::TcpListener;
    use tokio_util::codec::Framed;

    use super::*;
    use crate::settings::PulsarAuth;

    /// Answers a lookup by whether it is authoritative, and by the broker that the login named.
    async fn serve(
        answer: impl Fn(bool, &str) -> CommandLookupTopicResponse + Copy + Send + 'static,
    ) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (mut frames, mut behind) = (Framed::new(socket, Codec), String::new());
                    while let Some(Ok(Frame { command: asked, .. })) = frames.next().await {
                        let reply = match (asked.connect, asked.lookup_topic) {
                            (Some(connect), _) => {
                                behind = connect.proxy_to_broker_url().into();
                                command(Type::Connected, |it| {
                                    it.connected = Some(Default::default())
                                })
                            }
                            (_, lookup) => {
                                let found = answer(lookup.unwrap().authoritative(), &behind);
                                command(Type::LookupResponse, |it| {
                                    it.lookup_topic_response = Some(found)
                                })
                            }
                        };
                        let (command, payload) = (*reply, None);
                        frames.send(Frame { command, payload }).await.unwrap();
                    }
                });
            }
        });
        port
    }

    fn found(kind: LookupType, port: u16, is_proxied: bool) -> CommandLookupTopicResponse {
        CommandLookupTopicResponse {
            response: Some(kind.into()),
            broker_service_url: Some(format!("pulsar://127.0.0.1:{port}")),
            authoritative: Some(true),
            proxy_through_service_url: Some(is_proxied),
            ..Default::default()
        }
    }

    fn cluster(ports: &[u16]) -> Cluster {
        let waits = Waits::new(Duration::from_secs(600));
        let access = Access {
            dialer: Dialer::new(&Tls::default(), &Proxy::None, &waits),
            is_tls: false,
            has_certificate: false,
            auth: PulsarAuth::None,
        };
        let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
        Cluster::new(&format!("pulsar://{}", hosts.join(",")), "topic", access).unwrap()
    }

    async fn owner_by(port: u16) -> Result<Address, String> {
        let owner = cluster(&[port]).owner_of("topic", None).await;
        Ok(owner.map_err(|failure| failure.cause)?.address)
    }

    fn refused(error: ServerError) -> CommandLookupTopicResponse {
        CommandLookupTopicResponse {
            error: Some(error.into()),
            ..Default::default()
        }
    }

    #[tokio::test]
    async fn a_host_that_takes_the_login_and_fails_the_lookup_is_passed() {
        let owner = serve(|_, _| unreachable!()).await;
        let sick = serve(|_, _| refused(ServerError::ServiceNotReady)).await;
        let good = serve(move |_, _| found(LookupType::Connect, owner, false)).await;
        let found = cluster(&[sick, good]).owner_of("topic", None).await;
        assert_eq!(found.unwrap().address.port, owner);
    }

    #[tokio::test]
    async fn one_hosts_pushback_counts_and_each_hosts_cause_is_told() {
        let sick = serve(|_, _| refused(ServerError::ServiceNotReady)).await;
        let busy = serve(|_, _| refused(ServerError::TooManyRequests)).await;
        let found = cluster(&[sick, busy]).owner_of("topic", None).await;
        let failure = found.err().unwrap();
        assert!(failure.is_pushback(), "{failure:?}");
        assert!(failure.cause.contains("ServiceNotReady"), "{failure:?}");
    }

    #[tokio::test]
    async fn each_connection_begins_with_the_next_host_and_keeps_to_it() {
        let mut proxies = Vec::new();
        for _ in 0..2 {
            proxies.push(serve(|_, _| found(LookupType::Connect, 1, true)).await);
        }
        for expected in [0, 1, 0] {
            let cluster = cluster(&proxies);
            for _ in 0..2 {
                let owner = cluster.owner_of("topic", None).await.unwrap();
                assert_eq!(owner.address.port, proxies[expected]);
            }
        }
    }

    #[tokio::test]
    async fn a_redirect_is_followed_with_its_authority() {
        let owner = serve(|_, _| unreachable!()).await;
        let leader = serve(move |is_authoritative, _| {
            assert!(is_authoritative);
            found(LookupType::Connect, owner, false)
        })
        .await;
        let first = serve(move |_, _| found(LookupType::Redirect, leader, false)).await;
        let address = owner_by(first).await.unwrap();
        assert_eq!((address.port, address.behind), (owner, None));
    }

    #[tokio::test]
    async fn behind_a_proxy_every_broker_is_reached_through_it() {
        let leader = serve(|_, _| unreachable!()).await;
        let owner = serve(|_, _| unreachable!()).await;
        let proxy = serve(move |_, behind| match behind {
            "" => found(LookupType::Redirect, leader, true),
            _ => found(LookupType::Connect, owner, false),
        })
        .await;
        let address = owner_by(proxy).await.unwrap();
        let expected = (proxy, Some(format!("127.0.0.1:{owner}")));
        assert_eq!((address.port, address.behind), expected);
    }

    #[tokio::test]
    async fn endless_redirects_are_an_error() {
        let broker = serve(|_, _| unreachable!()).await;
        let proxy = serve(move |_, _| found(LookupType::Redirect, broker, true)).await;
        let error = owner_by(proxy).await.err().unwrap();
        assert!(error.contains("keep redirecting the lookup"), "{error}");
    }
}
