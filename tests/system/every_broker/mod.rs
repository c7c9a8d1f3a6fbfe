//! One promise for every broker: the same scenarios, run against each.

mod backlog;
mod batches;
mod dialects;
mod network;
mod outages;
mod scene;
mod sizes;

/// `$shared` makes the broker for most scenarios, and `$restartable` one that really restarts.
macro_rules! suite {
    ($name:ident, $shared:expr, $restartable:expr) => {
        suite!($name, $shared, $restartable, and
            batches::with_batching_off_each_point_is_a_keyed_message,
            batches::each_lane_keeps_to_a_partition_of_its_own
        );
    };
    ($name:ident, $shared:expr, $restartable:expr, and $($module:ident::$scenario:ident),+) => {
        mod $name {
            suite!(@tests $shared; $($module::$scenario),+);
            suite!(@tests $shared;
                backlog::with_fresh_first_new_points_go_ahead_of_a_backlog,
                batches::a_batch_goes_out_when_it_has_its_count,
                batches::a_batch_goes_out_before_it_passes_its_bytes,
                batches::a_lone_point_goes_out_when_the_wait_is_over,
                network::a_connection_that_fails_for_good_is_replaced,
                network::a_name_that_moves_is_followed_though_the_old_node_answers,
                network::a_replaced_certificate_is_trusted_with_no_reload,
                network::a_silent_first_address_is_passed_over,
                network::each_step_up_to_the_first_ack_may_go_unanswered_once,
                outages::points_wait_for_a_broker_that_is_down_at_the_start,
                outages::a_silent_broker_is_timed_out_and_tried_again,
                outages::a_throttling_broker_only_delays_points,
                outages::refused_credentials_hold_points_until_they_work_again,
                sizes::a_backlog_is_split_to_fit_a_lowered_limit,
                sizes::an_oversized_point_in_a_batch_is_the_only_dead_letter,
                sizes::an_oversized_point_with_batching_off_is_the_only_dead_letter
            );
            suite!(@tests $restartable; outages::delivery_resumes_after_a_restart_mid_stream);
        }
    };
    (@tests $broker:expr; $($module:ident::$scenario:ident),+) => {$(
        #[test]
        fn $scenario() {
            super::$module::$scenario(&mut $broker);
        }
    )+};
}

suite!(
    kafka,
    sdp_harness::Kafka::shared(),
    sdp_harness::Kafka::private()
);
suite!(
    pulsar,
    sdp_harness::Pulsar::shared(),
    sdp_harness::Pulsar::private()
);
suite!(
    eventhub,
    sdp_harness::EventHub::new(),
    sdp_harness::EventHub::new()
);
// An index has no keys and no partitions.
suite!(
    opensearch,
    sdp_harness::OpenSearch::shared(),
    sdp_harness::OpenSearch::private(),
    and batches::with_batching_off_points_go_in_bulk_all_the_same
);
suite!(
    splunk,
    sdp_harness::Splunk::with_indexers(1),
    sdp_harness::Splunk::with_indexers(1),
    and batches::with_batching_off_points_go_in_bulk_all_the_same
);
