//! Programs that must not compile.
//!
//! Stable rustdoc ignores the error code of a `compile_fail` test, so a typo would pass as well.
//! Each program must therefore also compile with its one wrong line put right.

macro_rules! misuse {
    ($name:ident, $code:ident, $before:literal, wrong: $wrong:literal, right: $right:literal, $after:literal) => {
        #[doc = misuse!(@program concat!("compile_fail,", stringify!($code)), $before, $wrong, $after)]
        #[doc = misuse!(@program "no_run", $before, $right, $after)]
        mod $name {}
    };
    (@program $attributes:expr, $($part:literal),*) => {
        concat!(
            "```", $attributes, "\n",
            "use bytelane::*;\n",
            "const TAG: Tag = Tag::new(0);\n",
            "fn program(job: Job, mut device: Device, span: Span, world: &Comm) -> Result<()> {\n",
            $($part, "\n",)*
            "Ok(()) }\n```\n",
        )
    };
}

misuse! {
    message_used_after_the_next_call, E0499,
    "let message = device.recv()?;",
    wrong: "device.send(0, TAG, &[])?;",
    right: "job.device(1)?.send(0, TAG, &[])?;",
    "message.bytes();"
}

misuse! {
    message_used_after_its_device_is_dropped, E0505,
    "let message = device.recv()?;",
    wrong: "drop(device);",
    right: "drop(job);",
    "message.bytes();"
}

misuse! {
    bytes_used_after_their_message_became_a_buffer, E0505,
    "let message = device.recv()?; let bytes = message.bytes();",
    wrong: "drop(message.into_buffer()?); bytes.to_vec();",
    right: "bytes.to_vec(); drop(message.into_buffer()?);",
    ""
}

misuse! {
    message_kept_from_a_batch, E0521,
    "let mut kept = Vec::new();",
    wrong: "device.try_recv_batch(2, |message| kept.push(message))?;",
    right: "device.try_recv_batch(2, |message| kept.push(message.tag()))?;",
    ""
}

misuse! {
    buffer_used_after_it_is_posted, E0382,
    "let mut buffer = device.buffer(8)?; let ticket = device.post_send(0, TAG, buffer)?;",
    wrong: "device.wait(ticket)?;",
    right: "buffer = device.wait(ticket)?;",
    "buffer.fill(1);"
}

misuse! {
    slice_freed_inside_a_scope, E0597,
    "let outer = vec![0; 8]; device.scope(|scope| { let inner = vec![0u8; 8];",
    wrong: "scope.send(0, TAG, &inner)?;",
    right: "scope.send(0, TAG, &outer)?;",
    "Ok(()) })?;"
}

misuse! {
    slice_moved_into_a_scope, E0597,
    "let bytes = vec![0; 8];",
    wrong: "device.scope(move |scope| scope.put(&bytes, span))?;",
    right: "device.scope(|scope| scope.put(&bytes, span))?;",
    ""
}

misuse! {
    slice_changed_inside_a_scope, E0506,
    "let (mut sent, mut other) = ([0; 8], [0; 8]); device.scope(|scope| { scope.send(0, TAG, &sent)?;",
    wrong: "sent[0] = 1;",
    right: "other[0] = 1;",
    "Ok(()) })?;"
}

misuse! {
    slice_read_while_a_scope_fills_it, E0502,
    "let (mut filled, other) = ([0; 8], [0u8; 8]); device.scope(|scope| { scope.get(&mut filled, span)?;",
    wrong: "filled.to_vec();",
    right: "other.to_vec();",
    "Ok(()) })?;"
}

misuse! {
    scope_escaping, E0521,
    "let mut kept = None; device.scope(|scope| {",
    wrong: "kept = Some(scope);",
    right: "kept = Some(scope.recv()?.tag());",
    "Ok(()) })?;"
}

misuse! {
    scopes_swapped, E0521,
    "let mut second = job.device(1)?; device.scope(|outer| second.scope(|inner| {",
    wrong: "std::mem::swap(outer, inner);",
    right: "outer.put(&[], span)?; inner.put(&[], span)?;",
    "Ok(()) }))?;"
}

misuse! {
    device_used_inside_its_scope, E0499,
    "let mut second = job.device(1)?;",
    wrong: "device.scope(|_| device.flush())?;",
    right: "device.scope(|_| second.flush())?;",
    ""
}

misuse! {
    device_used_by_two_threads, E0499,
    "let mut second = job.device(1)?; std::thread::scope(|threads| { threads.spawn(|| device.barrier());",
    wrong: "threads.spawn(|| device.barrier());",
    right: "threads.spawn(|| second.barrier());",
    "});"
}

misuse! {
    device_shared_through_an_arc, E0596,
    "let shared = std::sync::Arc::new(device);",
    wrong: "shared.barrier()?;",
    right: "std::sync::Arc::into_inner(shared).unwrap().barrier()?;",
    ""
}

misuse! {
    window_read_as_a_slice, E0308,
    "let (window, buffer) = (device.window(8)?, device.buffer(8)?);",
    wrong: "let bytes: &[u8] = &window;",
    right: "let bytes: &[u8] = &buffer;",
    ""
}

misuse! {
    pointers_sent_as_plain_data, E0277,
    "",
    wrong: "world.send(0, TAG, &[Box::new(1u8)])?;",
    right: "world.send(0, TAG, &[1u8])?;",
    ""
}

misuse! {
    padding_sent_as_plain_data, E0277,
    "use zerocopy::*; #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)] #[repr(C)]",
    wrong: "struct Pair(u8, u32);",
    right: "struct Pair(u32, u32);",
    "world.send(0, TAG, &[Pair(1, 2)])?;"
}

misuse! {
    type_received_that_not_all_bytes_suit, E0277,
    "",
    wrong: "world.recv::<bool>(0, TAG)?;",
    right: "world.recv::<u8>(0, TAG)?;",
    ""
}

misuse! {
    rank_and_tag_swapped, E0308,
    "",
    wrong: "world.send(TAG, 0, &[1u8])?;",
    right: "world.send(0, TAG, &[1u8])?;",
    ""
}

misuse! {
    bits_of_floats_reduced, E0277,
    "",
    wrong: "world.all_reduce(1.0, comm::Xor)?;",
    right: "world.all_reduce(1, comm::Xor)?;",
    ""
}

misuse! {
    atomic_on_a_window_of_floats, E0599,
    "",
    wrong: "let window = world.window::<f64>(1)?;",
    right: "let window = world.window::<u64>(1)?;",
    "window.swap(0, 0, Default::default())?;"
}

misuse! {
    vector_used_while_it_is_sent, E0382,
    "let mut sent = vec![0u8]; let request = world.start_send(0, TAG, sent);",
    wrong: "request.wait()?;",
    right: "sent = request.wait()?;",
    "sent.fill(1);"
}

misuse! {
    slice_freed_inside_a_communicators_scope, E0597,
    "let outer = vec![0u8]; world.scope(|scope| { let inner = vec![0u8];",
    wrong: "scope.send(0, TAG, &inner)",
    right: "scope.send(0, TAG, &outer)",
    "})?;"
}

misuse! {
    slice_read_while_a_communicators_scope_fills_it, E0502,
    "let (mut filled, other) = ([0u8], [0u8]); world.scope(|scope| { scope.recv_into(0, TAG, &mut filled)?;",
    wrong: "Ok(filled.to_vec())",
    right: "Ok(other.to_vec())",
    "})?;"
}

misuse! {
    communicator_used_by_two_threads, E0277,
    "",
    wrong: "std::thread::scope(|threads| drop(threads.spawn(|| world.barrier())));",
    right: "world.threads(2, |_, comm| comm.barrier())?;",
    ""
}

misuse! {
    request_moved_to_another_thread, E0277,
    "let request = world.start_barrier();",
    wrong: "std::thread::spawn(|| request.wait());",
    right: "request.wait()?;",
    ""
}
