//! The native methods. `Native.java` says what each does.

#![expect(unsafe_code, reason = "JNI finds them by their unmangled names")]

use anyhow::Result;
use jni::objects::{JByteArray, JClass, JLongArray, JObjectArray, JString};
use jni::{Env, EnvUnowned};
use tokio::runtime::Runtime;
use weir_storage::Storage;
use weir_writer::internal::{Event, Host, Keeper, Leader, Member, Outline, Start, Worker};
use weir_writer::parts::Ticket;

use crate::java::{self, call, wait};
use crate::options::Options;
use crate::parts::{self, Part};
use crate::routing::Routing;
use crate::{figures, logs, rows};

/// Freed memory goes back to the system this soon, so that it stays within a small task's reserve.
const PURGE_DELAY_MS: u8 = 10;

type Pairs<'l> = JObjectArray<'l, JString<'l>>;
type Parcels<'l> = JObjectArray<'l, JByteArray<'l>>;

fn options(env: &mut Env, pairs: &Pairs) -> Result<Options> {
    Options::new(java::pairs(env, pairs)?)
}

fn ticket(env: &Env, bytes: &JByteArray) -> Result<Ticket> {
    Ok(Ticket::from_bytes(&env.convert_byte_array(bytes)?)?)
}

fn outline(
    env: &mut Env,
    runtime: &Runtime,
    options: &Options,
    schema: &JByteArray,
) -> Result<Outline> {
    let schema = rows::schema(&env.convert_byte_array(schema)?)?;
    wait(env, runtime, Outline::of(&options.for_sink, schema))
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_start<'l>(
    mut env: EnvUnowned<'l>,
    native: JClass<'l>,
    is_debug: bool,
) {
    call(&mut env, |env| {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS.into());
        java::note_panics();
        figures::start().and_then(|()| logs::start(env, &native, is_debug))
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_outline<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    pairs: Pairs<'l>,
    schema: JByteArray<'l>,
    warns: bool,
) -> JLongArray<'l> {
    call(&mut env, |env| {
        let (options, runtime) = (options(env, &pairs)?, parts::runtime()?);
        let outline = outline(env, &runtime, &options, &schema)?;
        let _within = runtime.enter();
        if options.store()?.is_none() {
            Storage::open(&options.location)?;
        }
        if warns {
            options.warn_of_ignored();
        }
        let flags =
            [outline.is_managed, outline.table.is_keyed(), outline.table.needs_retractions()]
                .map(usize::from);
        let numbers: Vec<_> =
            outline.parts.iter().flatten().chain(&flags).map(|it| *it as i64).collect();
        let array = JLongArray::new(env, numbers.len())?;
        array.set_region(env, 0, &numbers)?;
        Ok(array)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_openLeader<'l>(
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
            let outline = outline(env, runtime, &options, &schema)?;
            let start = Start {
                submission: submission.try_to_string(env)?,
                job: options.for_sink.get("write.client.id").cloned(),
                restored: Some(env.convert_byte_array(restored)?).filter(|state| !state.is_empty()),
                allows_mismatch: options.allows_mismatch,
                has_assigners: outline.parts[0][0] > 0,
                has_retractions: outline.table.needs_retractions(),
                scope,
            };
            let builder = options.builder(rows::schema(&env.convert_byte_array(schema)?)?)?;
            let leader = wait(env, runtime, Leader::open(builder, start));
            Ok(Part::Leader(leader.map_err(java::lasting_unless_outage)?.into()))
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_ticket<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    leader: i64,
) -> JByteArray<'l> {
    call(&mut env, |env| {
        parts::with(leader, |part, _| {
            let Part::Leader(leader) = part else { unreachable!("only the leader has a ticket") };
            Ok(env.byte_array_from_slice(&leader.ticket().to_bytes())?)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_openRouter<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    given: JByteArray<'l>,
    stream: JString<'l>,
) -> i64 {
    call(&mut env, |env| {
        let routing = Routing::new(&ticket(env, &given)?, &stream.try_to_string(env)?)?;
        parts::open(|_, _| Ok(Part::Router(routing.into())))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_route<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    router: i64,
    array: i64,
    schema: i64,
) -> Parcels<'l> {
    call(&mut env, |env| {
        // SAFETY: Java has just exported both, and waits for this call.
        let batch = unsafe { rows::import(array, schema) }?;
        parts::with(router, |part, _| {
            let Part::Router(router) = part else { unreachable!("only a router takes batches") };
            java::parcels(env, &router.route(batch)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_open<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    role: JString<'l>,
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
            Ok(match role.try_to_string(env)?.as_str() {
                "COMMIT" => Part::Keeper(Keeper::new(&ticket, host)?.into()),
                "SERVICES" => Part::Worker(Worker::start(&ticket, number, host)?.into()),
                member => Part::Member(
                    wait(env, runtime, Member::open(&ticket, number, member == "ASSIGN", host))?
                        .into(),
                ),
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_take<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    member: i64,
    parcel: JByteArray<'l>,
) -> Parcels<'l> {
    call(&mut env, |env| {
        parts::with(member, |part, runtime| {
            let Part::Member(member) = part else { unreachable!("only a member takes parcels") };
            let rows = java::unpack(env, &parcel)?;
            let shares = wait(env, runtime, member.take(rows))?;
            java::parcels(env, &shares)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_pass<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    member: i64,
    checkpoint: i64,
    is_aborted: bool,
) {
    let event = if is_aborted { Event::Aborted } else { Event::Barrier };
    call(&mut env, |env| {
        parts::with(member, |part, runtime| {
            let Part::Member(member) = part else { unreachable!("only a member passes barriers") };
            wait(env, runtime, member.pass(event(checkpoint as u64)))
        })
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_save<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    keeper: i64,
    checkpoint: i64,
    has_input_ended: bool,
) -> JByteArray<'l> {
    call(&mut env, |env| {
        parts::with(keeper, |part, runtime| {
            let Part::Keeper(keeper) = part else { unreachable!("only the keeper has state") };
            let state = wait(env, runtime, keeper.save(checkpoint as u64, has_input_ended))?;
            Ok(env.byte_array_from_slice(&state)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_weir_flink_Native_commit<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    keeper: i64,
    checkpoint: i64,
) {
    call(&mut env, |env| {
        parts::with(keeper, |part, runtime| {
            let Part::Keeper(keeper) = part else { unreachable!("only the keeper commits") };
            wait(env, runtime, keeper.commit(checkpoint as u64))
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
            if let Part::Member(member) = part {
                return wait(env, runtime, member.pass(Event::End));
            }
            let Part::Worker(worker) = std::mem::replace(part, Part::Done) else {
                unreachable!("no other part has an end")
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
) -> JString<'l> {
    call(&mut env, |env| Ok(env.new_string(figures::lines(part as u64))?))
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
