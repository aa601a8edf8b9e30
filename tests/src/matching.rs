//! An assertion on a value's pattern.

/// Like `assert!(matches!(..))`, but shows the value.
#[macro_export]
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} does not match {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
