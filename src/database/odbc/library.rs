//! Loads unixODBC on first use, so that the program starts on a machine without it.
//!
//! `odbc-api` is linked against the functions defined here, which pass each call on to the library. `build.rs` keeps the
//! linker from looking for the library itself. A function that is missing here is an error of the linker's.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_void};
use std::sync::{LazyLock, OnceLock};

use odbc_api::Environment;

use crate::error::{Error, Result};

type P = *mut c_void;

const SUCCESS: i16 = 0;
const ERROR: i16 = -1;

/// The library's handle, or 0.
static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
    // SAFETY: the names end in NUL, and the library is never unloaded.
    let open = |name: &CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) } as usize;
    [c"libodbc.so.2", c"libodbc.2.dylib"].into_iter().map(open).find(|&handle| handle != 0).unwrap_or(0)
});

pub fn environment() -> Result<&'static Environment> {
    static ENVIRONMENT: OnceLock<Option<Environment>> = OnceLock::new();
    ENVIRONMENT.get_or_init(|| (*LIBRARY != 0).then(Environment::new)?.ok()).as_ref().ok_or_else(|| {
        Error::stop(
            "an odbc: URL needs unixODBC, and libodbc.so.2 cannot be loaded",
            "install it with the database's driver: `apt-get install unixodbc`, or `dnf install unixODBC`",
        )
    })
}

/// Has this thread take narrow text for UTF-8. unixODBC and most drivers recode by the locale, which is otherwise ASCII.
pub fn use_utf8() {
    static LOCALE: LazyLock<usize> = LazyLock::new(|| {
        // SAFETY: the name ends in NUL, and no base locale is given.
        unsafe { libc::newlocale(libc::LC_CTYPE_MASK, c"C.UTF-8".as_ptr(), std::ptr::null_mut()) as usize }
    });
    // SAFETY: the locale is never freed. A null one changes nothing.
    unsafe { libc::uselocale(*LOCALE as libc::locale_t) };
}

fn symbol(name: &str) -> usize {
    // SAFETY: the handle is one of `dlopen`'s, and the macro ends the name in NUL.
    if *LIBRARY == 0 { 0 } else { unsafe { libc::dlsym(*LIBRARY as P, name.as_ptr().cast()) as usize } }
}

macro_rules! forward {
    ($outcome:expr => $($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub(super) unsafe extern "C" fn $name($($argument: $kind),*) -> i16 {
            static ADDRESS: LazyLock<usize> = LazyLock::new(|| symbol(concat!(stringify!($name), "\0")));
            type Function = unsafe extern "C" fn($($kind),*) -> i16;
            // SAFETY: the signature is that of ODBC's headers, and the caller keeps the function's own rules.
            let called = unsafe { std::mem::transmute::<usize, Option<Function>>(*ADDRESS).map(|it| it($($argument),*)) };
            $outcome(called.unwrap_or(ERROR))
        }
    )*};
}

// These fail on a lost connection, and `odbc-api` would then panic in a destructor.
forward! { |_| SUCCESS =>
    SQLCloseCursor(a: P);
    SQLDisconnect(a: P);
    SQLFreeHandle(a: i16, b: P);
}

forward! { std::convert::identity =>
    SQLAllocHandle(a: i16, b: P, c: P);
    SQLBindParameter(a: P, b: u16, c: i16, d: i16, e: i16, f: usize, g: i16, h: P, i: isize, j: P);
    SQLCancel(a: P);
    SQLColAttributeW(a: P, b: u16, c: u16, d: P, e: i16, f: P, g: P);
    SQLColumnsW(a: P, b: P, c: i16, d: P, e: i16, f: P, g: i16, h: P, i: i16);
    SQLDescribeColW(a: P, b: u16, c: P, d: i16, e: P, f: P, g: P, h: P, i: P);
    SQLDriverConnectW(a: P, b: P, c: P, d: i16, e: P, f: i16, g: P, h: u16);
    SQLEndTran(a: i16, b: P, c: i16);
    SQLExecDirectW(a: P, b: P, c: i32);
    SQLExecute(a: P);
    SQLFetch(a: P);
    SQLForeignKeysW(a: P, b: P, c: i16, d: P, e: i16, f: P, g: i16, h: P, i: i16, j: P, k: i16, l: P, m: i16);
    SQLFreeStmt(a: P, b: u16);
    SQLGetConnectAttrW(a: P, b: i32, c: P, d: i32, e: P);
    SQLGetData(a: P, b: u16, c: i16, d: P, e: isize, f: P);
    SQLGetDiagRecW(a: i16, b: P, c: i16, d: P, e: P, f: P, g: i16, h: P);
    SQLGetInfoW(a: P, b: u16, c: P, d: i16, e: P);
    SQLGetTypeInfo(a: P, b: i16);
    SQLNumResultCols(a: P, b: P);
    SQLPrepareW(a: P, b: P, c: i32);
    SQLPrimaryKeysW(a: P, b: P, c: i16, d: P, e: i16, f: P, g: i16);
    SQLRowCount(a: P, b: P);
    SQLSetConnectAttrW(a: P, b: i32, c: P, d: i32);
    SQLSetEnvAttr(a: P, b: i32, c: P, d: i32);
    SQLSetStmtAttrW(a: P, b: i32, c: P, d: i32);
    SQLStatisticsW(a: P, b: P, c: i16, d: P, e: i16, f: P, g: i16, h: u16, i: u16);
    SQLTablesW(a: P, b: P, c: i16, d: P, e: i16, f: P, g: i16, h: P, i: i16);
}
