//! A client's Kerberos context, from the system's GSSAPI library (RFC 2744).
//!
//! The library is loaded at the first use, so the program starts without it. The crates for GSSAPI link it in.
#![expect(unsafe_code, reason = "it calls a C library")]

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

const LIBRARY: &str = if cfg!(target_os = "macos") { "libgssapi_krb5.dylib" } else { "libgssapi_krb5.so.2" };
/// 1.2.840.113554.1.2.2, and the type of its principals' names below it.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
/// Mutual authentication, detection of replays and of reordering, confidentiality and integrity.
const FLAGS: u32 = 2 | 4 | 8 | 16 | 32;
const INITIATE: c_int = 1;
const CONTINUE_NEEDED: u32 = 1;

/// An error is the library's own text.
type Result<T> = std::result::Result<T, String>;
type Handle = *mut c_void;
type Minor = *mut u32;

#[repr(C)]
struct Buffer(usize, *const u8);

#[repr(C)]
struct Oid(u32, *const u8);

#[repr(C)]
struct Entry(*const c_char, *const c_char);

#[repr(C)]
struct Entries(u32, *const Entry);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn(Minor, $($argument),*) -> u32,)*
            _library: Library,
        }

        fn load() -> std::result::Result<Functions, libloading::Error> {
            // SAFETY: the types are those of the library's headers, and the library stays loaded beside its functions.
            unsafe {
                let library = Library::new(LIBRARY)?;
                Ok(Functions { $($name: *library.get(stringify!($name))?,)* _library: library })
            }
        }
    };
}

functions! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_acquire_cred_from(Handle, u32, Handle, c_int, *const Entries, *mut Handle, *mut Handle, *mut u32);
    gss_init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, *mut Handle, *mut Buffer, *mut u32, *mut u32
    );
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, *mut u32);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, *mut Buffer);
}

static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| load().ok());

fn borrowed(bytes: &[u8]) -> Buffer {
    Buffer(bytes.len(), bytes.as_ptr())
}

fn oid(bytes: &'static [u8]) -> Oid {
    Oid(bytes.len() as u32, bytes.as_ptr())
}

impl Functions {
    /// Runs one of the functions with a place for the minor status and an empty buffer. Returns the major status and what
    /// it has put into the buffer.
    fn call(&self, function: impl FnOnce(Minor, *mut Buffer) -> u32) -> Result<(u32, Vec<u8>)> {
        let (mut minor, mut output) = (0, Buffer(0, null()));
        let major = function(&mut minor, &mut output);
        let output = self.take(output);
        if major <= CONTINUE_NEEDED {
            return Ok((major, output));
        }
        let (status, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
        let mut text = Buffer(0, null());
        // SAFETY: all pointers are to locals, and no mechanism means the default.
        unsafe { (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, &mut text) };
        Err(String::from_utf8_lossy(&self.take(text)).into())
    }

    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.1.is_null() {
            return vec![];
        }
        // SAFETY: the library has filled the buffer, and it is released once, after the copy.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.1, buffer.0).to_vec();
            (self.gss_release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }
}

/// Each handle is null, or one that the library has made for this context alone.
pub struct Context {
    library: &'static Functions,
    server: Handle,
    client: Handle,
    credentials: Handle,
    context: Handle,
}

// SAFETY: the library ties no handle to a thread, and `&mut self` keeps the calls apart.
unsafe impl Send for Context {}

impl Context {
    /// Without a `client`, it is the owner of the ticket cache. Tickets from a `keytab` are kept in memory.
    pub fn new(server: &str, client: Option<&str>, keytab: Option<&str>) -> Result<Self> {
        let library = FUNCTIONS.as_ref().ok_or_else(|| format!("cannot load {LIBRARY}"))?;
        let none = null_mut();
        let mut this = Self { library, server: none, client: none, credentials: none, context: none };
        let import = |name: &str, into: *mut Handle| {
            let (name, kind) = (borrowed(name.as_bytes()), oid(PRINCIPAL_NAME));
            // SAFETY: the name and its type outlive the call, which copies them.
            library.call(|minor, _| unsafe { (library.gss_import_name)(minor, &name, &kind, into) })
        };
        import(server, &mut this.server)?;
        let Some(client) = client else { return Ok(this) };
        import(client, &mut this.client)?;

        let text = |text: String| CString::new(text).map_err(|error| error.to_string());
        let (cache, file) = (text(format!("MEMORY:metastore-{client}"))?, text(keytab.unwrap_or_default().into())?);
        let entries = [Entry(c"ccache".as_ptr(), cache.as_ptr()), Entry(c"client_keytab".as_ptr(), file.as_ptr())];
        let entries = Entries(2, entries.as_ptr());
        let store = if keytab.is_some() { &raw const entries } else { null() };
        // SAFETY: the entries outlive the call, and all that is null is optional.
        library.call(|minor, _| unsafe {
            let into = &mut this.credentials;
            (library.gss_acquire_cred_from)(minor, this.client, 0, none, INITIATE, store, into, null_mut(), null_mut())
        })?;
        Ok(this)
    }

    /// Takes the server's last token, which is empty at first. Returns ours, and whether the context is now established.
    pub fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool)> {
        let (library, token, mechanism) = (self.library, borrowed(token), oid(KERBEROS));
        // SAFETY: the handles are ours, the token and the mechanism outlive the call, and all that is null is optional.
        let (major, output) = library.call(|minor, output| unsafe {
            (library.gss_init_sec_context)(
                minor,
                self.credentials,
                &mut self.context,
                self.server,
                &mechanism,
                FLAGS,
                0,
                null_mut(),
                &token,
                null_mut(),
                output,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((output, major != CONTINUE_NEEDED))
    }

    /// Signs the bytes, and encrypts them if `is_secret`.
    pub fn wrap(&mut self, bytes: &[u8], is_secret: bool) -> Result<Vec<u8>> {
        let (library, bytes, mut was_secret) = (self.library, borrowed(bytes), 0);
        // SAFETY: the context is ours, and the bytes outlive the call.
        let (_, output) = library.call(|minor, output| unsafe {
            (library.gss_wrap)(minor, self.context, is_secret.into(), 0, &bytes, &mut was_secret, output)
        })?;
        if is_secret && was_secret == 0 { Err("the library does not encrypt".into()) } else { Ok(output) }
    }

    pub fn unwrap(&mut self, bytes: &[u8], is_secret: bool) -> Result<Vec<u8>> {
        let (library, bytes, mut was_secret) = (self.library, borrowed(bytes), 0);
        // SAFETY: the context is ours, and the bytes outlive the call.
        let (_, output) = library.call(|minor, output| unsafe {
            (library.gss_unwrap)(minor, self.context, &bytes, output, &mut was_secret, null_mut())
        })?;
        if is_secret && was_secret == 0 { Err("the server does not encrypt".into()) } else { Ok(output) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each handle is ours or null, which these functions take for nothing, and none is used again.
        unsafe {
            (self.library.gss_delete_sec_context)(&mut 0, &mut self.context, null_mut());
            (self.library.gss_release_cred)(&mut 0, &mut self.credentials);
            (self.library.gss_release_name)(&mut 0, &mut self.client);
            (self.library.gss_release_name)(&mut 0, &mut self.server);
        }
    }
}
