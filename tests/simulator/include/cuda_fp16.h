// `__half` is in device_language.h.
