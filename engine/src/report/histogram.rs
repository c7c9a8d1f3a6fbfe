//! A histogram that takes many values under one lock, as each single point is a message to count.

use std::fmt;

use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

#[derive(Debug)]
pub struct Histogram(Mutex<Counts>);

#[derive(Debug)]
struct Counts {
    sum: f64,
    /// Each upper bound, with how many values it was the lowest for.
    buckets: Vec<(f64, u64)>,
}

impl Histogram {
    pub(super) fn new(bounds: impl IntoIterator<Item = f64>) -> Self {
        let bounds = bounds.into_iter().chain([f64::INFINITY]);
        Self(Mutex::new(Counts {
            sum: 0.0,
            buckets: bounds.map(|bound| (bound, 0)).collect(),
        }))
    }

    pub(crate) fn observe(&self, values: impl IntoIterator<Item = f64>) {
        let Counts { sum, buckets } = &mut *self.0.lock();
        for value in values {
            if let Some((_, count)) = buckets.iter_mut().find(|(bound, _)| value <= *bound) {
                (*sum, *count) = (*sum + value, *count + 1);
            }
        }
    }
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let Counts { sum, buckets } = &*self.0.lock();
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text::encode;
    use prometheus_client::metrics::histogram::Histogram as Usual;
    use prometheus_client::registry::{Metric, Registry};

    use super::*;

    fn text_of(metric: impl Metric) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register("sizes", "Sizes", metric);
        encode(&mut text, &registry).unwrap();
        text
    }

    #[test]
    fn it_reads_as_the_crates_own() {
        let (bounds, values) = ([1.0, 10.0, 50.0], [0.0, 1.0, 1.5, 50.0, 50.5, 1e9]);
        let (ours, usual) = (Histogram::new(bounds), Usual::new(bounds));
        ours.observe(values);
        values.into_iter().for_each(|value| usual.observe(value));
        assert_eq!(text_of(ours), text_of(usual));
    }
}
