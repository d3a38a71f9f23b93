//! Hands native log lines to SLF4J.

use std::io::{self, Write};

use anyhow::Result;
use jni::objects::{Global, JClass, JValue};
use jni::{Env, JavaVM, jni_sig, jni_str};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

struct Slf4j {
    vm: JavaVM,
    native: Global<JClass<'static>>,
}

struct Line<'a>(&'a Slf4j, Level);

impl<'a> MakeWriter<'a> for Slf4j {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line(self, Level::INFO)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        Line(self, *event.level())
    }
}

impl Write for Line<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Self(Slf4j { vm, native }, level) = self;
        // The thread is attached only for this call, because an attached thread keeps the JVM from
        // exiting.
        let logged = vm.attach_current_thread_for_scope(|env| {
            let level = env.new_string(level.as_str())?;
            let text = env.new_string(String::from_utf8_lossy(line).trim())?;
            let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;)V");
            env.call_static_method(
                native,
                jni_str!("log"),
                signature,
                &[JValue::from(&level), JValue::from(&text)],
            )
            .map(drop)
        });
        logged.map(|()| line.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start(env: &Env, native: &JClass, is_debug: bool) -> Result<()> {
    let slf4j = Slf4j { vm: env.get_java_vm()?, native: env.new_global_ref(native)? };
    let own = if is_debug { Level::DEBUG } else { Level::INFO };
    let lines = tracing_subscriber::fmt()
        .fmt_fields(crate::spelling::SpelledFields)
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_max_level(own);
    let wanted = Targets::new().with_default(Level::WARN).with_target("weir", own);
    Ok(lines.with_writer(slf4j).finish().with(wanted).try_init()?)
}
