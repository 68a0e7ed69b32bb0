// Every access to global memory, thread by thread.

LOG(accesses, THREAD, address, size, value);

AFTER(load | store | atomic, global) { record(accesses, address, size, value); }
