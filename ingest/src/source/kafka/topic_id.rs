//! Asks for a topic's id, for which `rdkafka` has no method.

use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::NativeClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

/// What brokers before Kafka 2.8 give as every topic's id.
pub(super) const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// An object of librdkafka's, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    #[expect(unsafe_code, reason = "librdkafka's C interface")]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the function is that of the object's type, and nothing else frees the object.
            unsafe { self.1(self.0) }
        }
    }
}

/// Returns the id in Base64, or `None` if the broker gives topics none.
#[expect(unsafe_code, reason = "librdkafka's C interface")]
pub(super) fn topic_id(
    client: &NativeClient,
    topic: &str,
    patience: Duration,
) -> KafkaResult<Option<String>> {
    let (name, failure) = (CString::new(topic)?, |code: Code| Err(KafkaError::MetadataFetch(code)));
    // SAFETY: the request copies its arguments, and its answer goes to a queue that it holds a reference
    // to. All that is read of the answer belongs to `event`, which lives to the end of the block.
    unsafe {
        let names = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let names = Owned(names, sys::rd_kafka_TopicCollection_destroy);
        let queue = Owned(sys::rd_kafka_queue_new(client.ptr()), sys::rd_kafka_queue_destroy);
        let options = sys::rd_kafka_AdminOptions_new(
            client.ptr(),
            sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY,
        );
        let (options, millis) =
            (Owned(options, sys::rd_kafka_AdminOptions_destroy), patience.as_millis() as i32);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, ptr::null_mut(), 0);
        sys::rd_kafka_DescribeTopics(client.ptr(), names.0, options.0, queue.0);
        let event = sys::rd_kafka_queue_poll(queue.0, 2 * millis);
        let event = Owned(event, sys::rd_kafka_event_destroy);
        if event.0.is_null() {
            return failure(Code::OperationTimedOut);
        }
        let code = Code::from(sys::rd_kafka_event_error(event.0));
        if code != Code::NoError {
            return failure(code);
        }
        let (result, mut count) = (sys::rd_kafka_event_DescribeTopics_result(event.0), 0);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return failure(Code::UnknownTopic);
        }
        let error = sys::rd_kafka_TopicDescription_error(*topics);
        if !error.is_null() {
            return failure(sys::rd_kafka_error_code(error).into());
        }
        let id = sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(*topics));
        let id = (!id.is_null()).then(|| CStr::from_ptr(id).to_string_lossy().into_owned());
        Ok(id.filter(|id| id != NO_TOPIC_ID))
    }
}
