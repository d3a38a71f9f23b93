//! The native methods of the sink, and those that all parts share. `Native.java` says what each does.

#![expect(unsafe_code, reason = "JNI finds them by their unmangled names")]

use anyhow::{Result, bail};
use jni::objects::{JByteArray, JClass, JIntArray, JObject, JObjectArray, JString};
use jni::{Env, EnvUnowned};
use tokio::runtime::Runtime;
use weir_writer::distributed::{
    CheckpointCoordinator, CheckpointEvent, Committer, Host, JobLayout, JobStart, ServiceWorker,
    Subtask, check_location,
};
use weir_writer::parts::Ticket;

use crate::java::{self, call, wait};
use crate::options::Options;
use crate::parts::{self, NativePart};
use crate::routing::{ChangelogOrder, Routing};
use crate::{logs, messages, recorder, rows};

/// Freed memory is returned to the system after this delay, so that a small task stays within its
/// reservation.
const PURGE_DELAY_MS: u8 = 10;

pub(crate) type Pairs<'l> = JObjectArray<'l, JString<'l>>;

pub(crate) fn options(env: &mut Env, pairs: &Pairs) -> Result<Options> {
    Options::new(java::pairs(env, pairs)?)
}

fn ticket(env: &Env, bytes: &JByteArray) -> Result<Ticket> {
    Ok(Ticket::from_bytes(&env.convert_byte_array(bytes)?)?)
}

fn layout(
    env: &mut Env,
    runtime: &Runtime,
    options: &Options,
    schema: &JByteArray,
) -> Result<JobLayout> {
    let schema = rows::schema(&env.convert_byte_array(schema)?)?;
    wait(env, runtime, JobLayout::of(&options.for_sink, schema))
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_start<'l>(
    mut env: EnvUnowned<'l>,
    native: JClass<'l>,
    is_debug: bool,
) {
    call(&mut env, |env| {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS.into());
        java::log_panics();
        recorder::install().and_then(|()| logs::start(env, &native, is_debug))
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_layout<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    pairs: Pairs<'l>,
    schema: JByteArray<'l>,
    warns: bool,
) -> JObject<'l> {
    call(&mut env, |env| {
        let (options, runtime) = (options(env, &pairs)?, parts::runtime()?);
        let layout = layout(env, &runtime, &options, &schema)?;
        let _entered = runtime.enter();
        if options.store()?.is_none() {
            check_location(&options.location)?;
        }
        if warns {
            options.warn_of_ignored();
        }
        java::layout(env, &layout)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_openCoordinator<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    pairs: Pairs<'l>,
    schema: JByteArray<'l>,
    submission: JString<'l>,
    restored: JByteArray<'l>,
) -> i64 {
    call(&mut env, |env| {
        parts::open(|runtime, scope| {
            let options = options(env, &pairs)?;
            let layout = layout(env, runtime, &options, &schema)?;
            let start = JobStart::new(submission.try_to_string(env)?)
                .restore(Some(env.convert_byte_array(restored)?).filter(|state| !state.is_empty()))
                .allow_mismatch(options.allows_mismatch)
                .assigners(layout.assigners.parallelism > 0)
                .retractions(layout.fields.needs_retractions)
                .metrics_scope(scope);
            let builder = options.builder(rows::schema(&env.convert_byte_array(schema)?)?)?;
            let coordinator = wait(env, runtime, CheckpointCoordinator::open(builder, start));
            Ok(NativePart::Coordinator(
                coordinator.map_err(java::non_recoverable_unless_outage)?.into(),
            ))
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_ticket<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    coordinator: i64,
) -> JByteArray<'l> {
    call(&mut env, |env| {
        parts::with(coordinator, |part, _| {
            let NativePart::Coordinator(coordinator) = part else {
                unreachable!("only the coordinator has a ticket")
            };
            Ok(env.byte_array_from_slice(&coordinator.ticket().to_bytes())?)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_notifyStored<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    coordinator: i64,
    checkpoint: i64,
) {
    call(&mut env, |env| {
        parts::with(coordinator, |part, runtime| {
            let NativePart::Coordinator(coordinator) = part else {
                unreachable!("only the coordinator is notified")
            };
            wait(env, runtime, coordinator.notify_stored(checkpoint as u64))
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_openRouter<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    given: JByteArray<'l>,
    schema: JByteArray<'l>,
    changes: JObject<'l>,
) -> i64 {
    call(&mut env, |env| {
        let changes = match java::enum_name(env, &changes)?.as_str() {
            "IN_ORDER" => ChangelogOrder::InOrder,
            "MATERIALIZED" => ChangelogOrder::Materialized,
            "REORDERED" => ChangelogOrder::Reordered,
            other => bail!("the native library knows no order of changes {other}"),
        };
        let schema = rows::schema(&env.convert_byte_array(&schema)?)?;
        let routing = Routing::new(&ticket(env, &given)?, schema, changes)?;
        parts::open(|_, _| Ok(NativePart::Router(routing.into())))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_route<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    router: i64,
    rows: i32,
    buffers: JObjectArray<'l, JByteArray<'l>>,
    sizes: JIntArray<'l>,
    sender: JObject<'l>,
) {
    call(&mut env, |env| {
        let buffers = messages::buffers(env, &buffers, &sizes)?;
        let shares = parts::with(router, |part, _| {
            let NativePart::Router(router) = part else {
                unreachable!("only a router takes batches")
            };
            router.route(rows as usize, buffers)
        })?;
        messages::emit(env, &sender, shares)
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_open<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    role: JObject<'l>,
    pairs: Pairs<'l>,
    given: JByteArray<'l>,
    number: i32,
    memory_bytes: i64,
    folder: JString<'l>,
) -> i64 {
    call(&mut env, |env| {
        parts::open(|runtime, scope| {
            let (ticket, number) = (ticket(env, &given)?, number as usize);
            let host = Host::new(memory_bytes as usize).metrics_scope(scope);
            let host = host.local_dir(folder.try_to_string(env)?);
            let host = options(env, &pairs)?.store()?.into_iter().fold(host, Host::store);
            Ok(match java::enum_name(env, &role)?.as_str() {
                "COMMIT" => NativePart::Committer(Committer::new(&ticket, host)?.into()),
                "SERVICES" => {
                    NativePart::ServiceWorker(ServiceWorker::start(&ticket, number, host)?.into())
                }
                "ASSIGN" => NativePart::Subtask(
                    wait(env, runtime, Subtask::open_assigner(&ticket, number, host))?.into(),
                ),
                "WRITE" => NativePart::Subtask(
                    wait(env, runtime, Subtask::open_write_task(&ticket, number, host))?.into(),
                ),
                other => bail!("the native library cannot open the operator {other}"),
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_process<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    subtask: i64,
    message: JByteArray<'l>,
    size: i32,
    sender: JObject<'l>,
) {
    call(&mut env, |env| {
        let rows = messages::unpack(env, &message, size)?;
        let shares = parts::with(subtask, |part, runtime| {
            let NativePart::Subtask(subtask) = part else {
                unreachable!("only a subtask takes rows")
            };
            wait(env, runtime, subtask.process(rows))
        })?;
        messages::emit(env, &sender, shares)
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_notifyBarrier<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    subtask: i64,
    checkpoint: i64,
    is_aborted: bool,
) {
    let event = if is_aborted { CheckpointEvent::Aborted } else { CheckpointEvent::Barrier };
    call(&mut env, |env| {
        parts::with(subtask, |part, runtime| {
            let NativePart::Subtask(subtask) = part else {
                unreachable!("only a subtask passes barriers")
            };
            wait(env, runtime, subtask.notify(event(checkpoint as u64)))
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_snapshot<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    committer: i64,
    checkpoint: i64,
    has_input_ended: bool,
) -> JByteArray<'l> {
    call(&mut env, |env| {
        parts::with(committer, |part, runtime| {
            let NativePart::Committer(committer) = part else {
                unreachable!("only the committer has state")
            };
            let state = wait(env, runtime, committer.snapshot(checkpoint as u64, has_input_ended))?;
            Ok(env.byte_array_from_slice(&state)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_commit<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    committer: i64,
    checkpoint: i64,
) {
    call(&mut env, |env| {
        parts::with(committer, |part, runtime| {
            let NativePart::Committer(committer) = part else {
                unreachable!("only the committer commits")
            };
            wait(env, runtime, committer.commit(checkpoint as u64))
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_finish<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: i64,
) {
    call(&mut env, |env| {
        parts::with(number, |part, runtime| {
            if let NativePart::Subtask(subtask) = part {
                return wait(env, runtime, subtask.notify(CheckpointEvent::End));
            }
            let NativePart::ServiceWorker(worker) = std::mem::replace(part, NativePart::Done)
            else {
                unreachable!("only subtasks and workers are finished")
            };
            wait(env, runtime, worker.finish())
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_metrics<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    part: i64,
    shown: JObject<'l>,
) {
    call(&mut env, |env| {
        recorder::values(part as u64)
            .iter()
            .try_for_each(|(path, value)| java::show_metric(env, &shown, path, *value))
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_close<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    part: i64,
) {
    call(&mut env, |_| {
        parts::close(part);
        Ok(())
    });
}
