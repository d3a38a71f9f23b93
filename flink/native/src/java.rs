//! Converts values, errors and interrupts between Java and Rust.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jni::objects::{JObject, JObjectArray, JString, JValue};
use jni::strings::JNIString;
use jni::{Env, EnvUnowned, Outcome, jni_sig, jni_str};
use tokio::runtime::Runtime;
use weir_writer::ErrorKind;
use weir_writer::distributed::{JobLayout, OperatorSize};
use weir_writer::source::SourcePlan;

use crate::spelling::describe;

/// How soon a call that waits notices that Flink cancels its task.
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

/// A panic on a background thread stops a part, whose own error does not say where. So it is logged.
pub(crate) fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
    }));
}

/// An error that a restart cannot fix.
#[derive(Debug)]
struct NonRecoverable(anyhow::Error);

impl std::fmt::Display for NonRecoverable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&describe(&self.0))
    }
}

fn kind(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref().map(weir_writer::Error::kind)
}

/// Marks an error in opening the table as non-recoverable, unless it is an outage. Otherwise a job
/// that was refused would keep restarting, and take the table as soon as its owner stops.
pub(crate) fn non_recoverable_unless_outage(error: anyhow::Error) -> anyhow::Error {
    if kind(&error) == Some(ErrorKind::Unavailable) {
        error
    } else {
        anyhow!(NonRecoverable(error))
    }
}

/// Runs a native method. An error or a panic becomes a `WeirException`.
pub(crate) fn call<'l, T: Default>(
    env: &mut EnvUnowned<'l>,
    method: impl FnOnce(&mut Env<'l>) -> Result<T>,
) -> T {
    let error = match env.with_env(method).into_outcome() {
        Outcome::Ok(value) => return value,
        Outcome::Err(error) => error,
        Outcome::Panic(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied());
            anyhow!("weir has a bug: {}", text.unwrap_or("it has panicked"))
        }
    };
    let message = describe(&error);
    // A fenced job that restarted would only fence its successor.
    let class = match error.is::<NonRecoverable>() || kind(&error) == Some(ErrorKind::Fenced) {
        true => jni_str!("weir/flink/WeirException$NonRecoverable"),
        false => jni_str!("weir/flink/WeirException"),
    };
    // This fails only if a Java exception is already pending, which the caller then gets.
    let _ = env.with_env(|env| env.throw_new(class, JNIString::from(message)));
    T::default()
}

/// Runs `work` to its end, unless the Java thread is interrupted.
pub(crate) fn wait<T>(
    env: &mut Env,
    runtime: &Runtime,
    work: impl Future<Output = weir_writer::Result<T>>,
) -> Result<T> {
    let mut work = pin!(work);
    loop {
        if let Ok(outcome) =
            runtime.block_on(async { tokio::time::timeout(INTERRUPT_POLL, &mut work).await })
        {
            return Ok(outcome?);
        }
        let native = jni_str!("weir/flink/Native");
        if env.call_static_method(native, jni_str!("isInterrupted"), jni_sig!("()Z"), &[])?.z()? {
            bail!("the task is cancelled");
        }
    }
}

/// The name of a constant of a Java enum.
pub(crate) fn enum_name(env: &mut Env, constant: &JObject) -> Result<String> {
    let name =
        env.call_method(constant, jni_str!("name"), jni_sig!("()Ljava/lang/String;"), &[])?;
    Ok(env.cast_local::<JString>(name.l()?)?.try_to_string(env)?)
}

/// Builds a `weir.flink.JobLayout`.
pub(crate) fn layout<'l>(env: &mut Env<'l>, layout: &JobLayout) -> Result<JObject<'l>> {
    let mut size =
        |it: OperatorSize| operator_size(env, it.parallelism, it.min_bytes, it.max_bytes);
    let sizes = [size(layout.assigners)?, size(layout.write_tasks)?, size(layout.service_workers)?];
    let flags = [
        layout.is_managed,
        !layout.fields.key.is_empty(),
        layout.fields.needs_retractions,
        layout.overwrites,
    ];
    let arguments: Vec<_> =
        sizes.iter().map(JValue::Object).chain(flags.map(JValue::Bool)).collect();
    let signature = jni_sig!(
        "(Lweir/flink/JobLayout$OperatorSize;Lweir/flink/JobLayout$OperatorSize;Lweir/flink/JobLayout$OperatorSize;ZZZZ)V"
    );
    Ok(env.new_object(jni_str!("weir/flink/JobLayout"), signature, &arguments)?)
}

fn operator_size<'l>(
    env: &mut Env<'l>,
    parallelism: usize,
    min_bytes: usize,
    max_bytes: usize,
) -> Result<JObject<'l>> {
    let arguments = [
        JValue::Int(parallelism as i32),
        JValue::Long(min_bytes as i64),
        JValue::Long(max_bytes as i64),
    ];
    Ok(env.new_object(
        jni_str!("weir/flink/JobLayout$OperatorSize"),
        jni_sig!("(IJJ)V"),
        &arguments,
    )?)
}

/// Builds a `weir.flink.SourcePlan`.
pub(crate) fn source_plan<'l>(env: &mut Env<'l>, plan: &SourcePlan) -> Result<JObject<'l>> {
    let readers =
        operator_size(env, plan.parallelism.unwrap_or(0), plan.min_bytes, plan.max_bytes)?;
    let state = env.byte_array_from_slice(&plan.state)?;
    let flags =
        [plan.is_streaming, plan.has_updates, plan.has_snapshot, plan.is_managed].map(JValue::Bool);
    let arguments = [&flags[..], &[JValue::Object(&readers), JValue::Object(&state)]].concat();
    let signature = jni_sig!("(ZZZZLweir/flink/JobLayout$OperatorSize;[B)V");
    Ok(env.new_object(jni_str!("weir/flink/SourcePlan"), signature, &arguments)?)
}

/// Calls `NativeMetrics.show`.
pub(crate) fn show_metric(env: &mut Env, metrics: &JObject, path: &str, value: f64) -> Result<()> {
    env.with_local_frame(1, |env| {
        let (path, signature) = (env.new_string(path)?, jni_sig!("(Ljava/lang/String;D)V"));
        env.call_method(
            metrics,
            jni_str!("show"),
            signature,
            &[JValue::from(&path), value.into()],
        )?;
        Ok(())
    })
}

pub(crate) fn strings(env: &mut Env, array: &JObjectArray<JString>) -> Result<Vec<String>> {
    let count = array.len(env)?;
    let text =
        |at| env.with_local_frame(1, |env| Ok(array.get_element(env, at)?.try_to_string(env)?));
    (0..count).map(text).collect()
}

/// Reads an array in which names and values alternate.
pub(crate) fn pairs(
    env: &mut Env,
    array: &JObjectArray<JString>,
) -> Result<BTreeMap<String, String>> {
    let texts = strings(env, array)?;
    Ok(texts.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect())
}
