//! Administrative requests through librdkafka's C interface. The wrapper's `AdminClient` cannot serve:
//!
//! - it cannot describe topics or list offsets, so it has no topic ids and no offsets by isolation level;
//! - it drops the broker's reason for refusing a topic, which alone names the rule of a policy;
//! - it takes a refusal to describe a topic's settings for a topic without settings;
//! - it never reads the client's errors, so a wrong password would look like a time-out.
//!
//! Every function blocks until the answer or the time-out, and copies what it needs out of the answer.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings::{self as c, rd_kafka_ResourceType_t as Resource, rd_kafka_admin_op_t as Api};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use super::faults::Fault;
use super::{Isolation, TopicSpec};

/// An outcome for each topic that was asked about, in no fixed order.
pub(super) type ByTopic<T> = Vec<(String, Result<T, Fault>)>;

pub(super) const TOPIC: Resource = Resource::RD_KAFKA_RESOURCE_TOPIC;
pub(super) const BROKER: Resource = Resource::RD_KAFKA_RESOURCE_BROKER;

pub(super) struct Layout {
    pub id: Option<String>,
    pub partitions: i32,
    pub has_leaders: bool,
    /// The brokers that hold the first partition.
    pub replicas: Vec<i32>,
}

/// A pointer that librdkafka has handed over, with the function that frees it.
pub(super) struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer is owned, and is paired with its own destructor where it is made.
            unsafe { self.1(self.0) }
        }
    }
}

pub(super) fn c_string(text: &str) -> Result<CString, Fault> {
    CString::new(text).map_err(|_| Fault { code: Code::InvalidArgument, text: format!("{text:?} holds a NUL") })
}

/// # Safety
/// `text` is null or a live C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `text` is null or a live C string.
pub(super) unsafe fn outcome(code: RDKafkaRespErr, text: *const c_char) -> Result<(), Fault> {
    // SAFETY: the caller's promise.
    match (Code::from(code), unsafe { string(text) }) {
        (Code::NoError, _) => Ok(()),
        (code, text) if text.is_empty() => Err(Fault::new(code)),
        (code, text) => Err(Fault { code, text }),
    }
}

/// # Safety
/// `get` returns an array that outlives `'a`, and stores its length.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// Has `send` make a request with the given options and reply queue, and returns an answer that is no error.
fn request(
    client: &Client,
    api: Api,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> Result<Owned<c::rd_kafka_event_t>, Fault> {
    let millis = timeout.as_millis() as c_int;
    // SAFETY: the client outlives the call. A null error buffer of length 0 is never written. librdkafka always
    // answers within the request's time-out, and the answer does not refer to the queue.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.native()), c::rd_kafka_queue_destroy);
        let options = Owned(c::rd_kafka_AdminOptions_new(client.native(), api), c::rd_kafka_AdminOptions_destroy);
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, ptr::null_mut(), 0);
        send(options.0, queue.0);
        let event = Owned(c::rd_kafka_queue_poll(queue.0, 2 * millis), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(Fault::new(Code::OperationTimedOut));
        }
        outcome(c::rd_kafka_event_error(event.0), c::rd_kafka_event_error_string(event.0))?;
        Ok(event)
    }
}

/// Never creates a topic.
pub(super) fn layouts(client: &Client, names: &[String], timeout: Duration) -> Result<ByTopic<Layout>, Fault> {
    let names = names.iter().map(|name| c_string(name)).collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: librdkafka copies the request's arguments. All that is read belongs to `event`, which is of this
    // request's type and lives to the end of the block.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, c::rd_kafka_TopicCollection_destroy);
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, |options, queue| {
            c::rd_kafka_DescribeTopics(client.native(), topics.0, options, queue)
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let layout = |topic| {
            let error = c::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                outcome(c::rd_kafka_error_code(error), c::rd_kafka_error_string(error))?;
            }
            let id = c::rd_kafka_TopicDescription_topic_id(topic);
            let halves = (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id));
            let partitions = array(|count| c::rd_kafka_TopicDescription_partitions(topic, count));
            let has_leader = |&partition: &_| {
                let leader = c::rd_kafka_TopicPartitionInfo_leader(partition);
                !leader.is_null() && c::rd_kafka_Node_id(leader) >= 0
            };
            let replicas = partitions
                .first()
                .map_or(&[][..], |&first| array(|count| c::rd_kafka_TopicPartitionInfo_replicas(first, count)));
            Ok(Layout {
                replicas: replicas.iter().map(|&broker| c::rd_kafka_Node_id(broker)).collect(),
                id: (halves != (0, 0)).then(|| format!("{:016x}{:016x}", halves.0, halves.1)),
                partitions: partitions.len() as i32,
                has_leaders: !partitions.is_empty() && partitions.iter().all(has_leader),
            })
        };
        let topics = array(|count| c::rd_kafka_DescribeTopics_result_topics(result, count));
        Ok(topics.iter().map(|&topic| (string(c::rd_kafka_TopicDescription_name(topic)), layout(topic))).collect())
    }
}

/// Of each topic's or broker's settings, those that `keep` names.
pub(super) fn configs(
    client: &Client,
    kind: Resource,
    names: &[String],
    keep: &[&str],
    timeout: Duration,
) -> Result<ByTopic<BTreeMap<String, String>>, Fault> {
    // SAFETY: as in `layouts`. A resource is null only for an empty name, which is turned away.
    unsafe {
        let mut resources = Vec::new();
        for name in names {
            let resource = c::rd_kafka_ConfigResource_new(kind, c_string(name)?.as_ptr());
            if resource.is_null() {
                return Err(Fault::new(Code::InvalidTopic));
            }
            resources.push(Owned(resource, c::rd_kafka_ConfigResource_destroy));
        }
        let mut pointers: Vec<_> = resources.iter().map(|resource| resource.0).collect();
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, timeout, |options, queue| {
            c::rd_kafka_DescribeConfigs(client.native(), pointers.as_mut_ptr(), pointers.len(), options, queue)
        })?;
        let result = c::rd_kafka_event_DescribeConfigs_result(event.0);
        let config = |topic| {
            outcome(c::rd_kafka_ConfigResource_error(topic), c::rd_kafka_ConfigResource_error_string(topic))?;
            Ok(array(|count| c::rd_kafka_ConfigResource_configs(topic, count))
                .iter()
                .map(|&entry| {
                    (string(c::rd_kafka_ConfigEntry_name(entry)), string(c::rd_kafka_ConfigEntry_value(entry)))
                })
                .filter(|(name, _)| keep.contains(&name.as_str()))
                .collect())
        };
        let topics = array(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count));
        Ok(topics.iter().map(|&topic| (string(c::rd_kafka_ConfigResource_name(topic)), config(topic))).collect())
    }
}

/// # Safety
/// The results are live.
unsafe fn topic_results(results: &[*const c::rd_kafka_topic_result_t]) -> ByTopic<()> {
    // SAFETY: the caller's promise.
    let read = |&result: &_| unsafe {
        let outcome = outcome(c::rd_kafka_topic_result_error(result), c::rd_kafka_topic_result_error_string(result));
        (string(c::rd_kafka_topic_result_name(result)), outcome)
    };
    results.iter().map(read).collect()
}

/// In a `trial` the brokers judge the request, and make nothing.
pub(super) fn create(
    client: &Client,
    specs: &[TopicSpec],
    trial: bool,
    timeout: Duration,
) -> Result<ByTopic<()>, Fault> {
    // SAFETY: as in `layouts`. The error buffer's length is given with it, and it is left terminated.
    unsafe {
        let mut topics = Vec::new();
        for spec in specs {
            let (partitions, replicas) = (spec.partitions.unwrap_or(-1), spec.replication_factor.unwrap_or(-1));
            let mut why = [0; 256];
            let name = c_string(&spec.name)?;
            let topic = c::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, why.as_mut_ptr(), why.len());
            if topic.is_null() {
                return Err(Fault { code: Code::InvalidArgument, text: string(why.as_ptr()) });
            }
            topics.push(Owned(topic, c::rd_kafka_NewTopic_destroy));
            for (name, value) in &spec.config {
                let code = c::rd_kafka_NewTopic_set_config(topic, c_string(name)?.as_ptr(), c_string(value)?.as_ptr());
                outcome(code, ptr::null())?;
            }
        }
        let mut pointers: Vec<_> = topics.iter().map(|topic| topic.0).collect();
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_CREATETOPICS, timeout, |options, queue| {
            c::rd_kafka_AdminOptions_set_validate_only(options, trial.into(), ptr::null_mut(), 0);
            c::rd_kafka_CreateTopics(client.native(), pointers.as_mut_ptr(), pointers.len(), options, queue)
        })?;
        let result = c::rd_kafka_event_CreateTopics_result(event.0);
        Ok(topic_results(array(|count| c::rd_kafka_CreateTopics_result_topics(result, count))))
    }
}

pub(super) fn delete(client: &Client, names: &[String], timeout: Duration) -> Result<ByTopic<()>, Fault> {
    // SAFETY: as in `layouts`.
    unsafe {
        let mut topics = Vec::new();
        for name in names {
            topics.push(Owned(c::rd_kafka_DeleteTopic_new(c_string(name)?.as_ptr()), c::rd_kafka_DeleteTopic_destroy));
        }
        let mut pointers: Vec<_> = topics.iter().map(|topic| topic.0).collect();
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_DELETETOPICS, timeout, |options, queue| {
            c::rd_kafka_DeleteTopics(client.native(), pointers.as_mut_ptr(), pointers.len(), options, queue)
        })?;
        let result = c::rd_kafka_event_DeleteTopics_result(event.0);
        Ok(topic_results(array(|count| c::rd_kafka_DeleteTopics_result_topics(result, count))))
    }
}

/// Each partition's number and offset. `at` is `Beginning`, `End`, or an `Offset` that holds a time in milliseconds.
pub(super) fn offsets(
    client: &Client,
    partitions: &[(String, i32)],
    at: Offset,
    isolation: Isolation,
    timeout: Duration,
) -> Result<ByTopic<(i32, i64)>, Fault> {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for (topic, partition) in partitions {
        c_string(topic)?;
        list.add_partition(topic, *partition).set_offset(at).map_err(|_| Fault::new(Code::InvalidArgument))?;
    }
    let level = match isolation {
        Isolation::Committed => c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
        Isolation::Uncommitted => c::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
    };
    // SAFETY: as in `layouts`.
    unsafe {
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_LISTOFFSETS, timeout, |options, queue| {
            drop(Owned(c::rd_kafka_AdminOptions_set_isolation_level(options, level), c::rd_kafka_error_destroy));
            c::rd_kafka_ListOffsets(client.native(), list.ptr(), options, queue)
        })?;
        let result = c::rd_kafka_event_ListOffsets_result(event.0);
        let read = |&info: &_| {
            let found = &*c::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            (string(found.topic), outcome(found.err, ptr::null()).map(|()| (found.partition, found.offset)))
        };
        Ok(array(|count| c::rd_kafka_ListOffsets_result_infos(result, count)).iter().map(read).collect())
    }
}

pub(super) fn groups(client: &Client, timeout: Duration) -> Result<Vec<String>, Fault> {
    // SAFETY: as in `layouts`.
    unsafe {
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, timeout, |options, queue| {
            c::rd_kafka_ListConsumerGroups(client.native(), options, queue)
        })?;
        let result = c::rd_kafka_event_ListConsumerGroups_result(event.0);
        let groups = array(|count| c::rd_kafka_ListConsumerGroups_result_valid(result, count));
        Ok(groups.iter().map(|&group| string(c::rd_kafka_ConsumerGroupListing_group_id(group))).collect())
    }
}

pub(super) fn group_offsets(
    client: &Client,
    group: &str,
    timeout: Duration,
) -> Result<BTreeMap<(String, i32), i64>, Fault> {
    // SAFETY: as in `layouts`. A list holds `cnt` partitions.
    unsafe {
        let wanted = c::rd_kafka_ListConsumerGroupOffsets_new(c_string(group)?.as_ptr(), ptr::null());
        let mut wanted = Owned(wanted, c::rd_kafka_ListConsumerGroupOffsets_destroy);
        let event = request(client, Api::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, timeout, |options, queue| {
            c::rd_kafka_ListConsumerGroupOffsets(client.native(), &raw mut wanted.0, 1, options, queue)
        })?;
        let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(event.0);
        let groups = array(|count| c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, count));
        let lists = groups.iter().filter_map(|&group| c::rd_kafka_group_result_partitions(group).as_ref());
        let partitions =
            lists.filter(|list| list.cnt > 0).flat_map(|list| slice::from_raw_parts(list.elems, list.cnt as usize));
        Ok(partitions.filter(|it| it.offset >= 0).map(|it| ((string(it.topic), it.partition), it.offset)).collect())
    }
}
