//! Throwaway servers and a fault proxy.
