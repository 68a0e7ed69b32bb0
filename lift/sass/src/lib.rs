//! NVIDIA machine code (SASS): encoding tables, and the decoder and printer that they drive.
