// Package berm runs code that nobody reviewed, in a sandbox chosen by a plan.
//
// [Run] runs one command in a new sandbox. [Start] keeps a sandbox for several
// commands and their files. [Explain] says what either would do, and why.
//
// A sandbox reaches only the hosts that it is allowed, has none of the caller's files or variables, is held to
// limits, and dies with the calling process. All that it does goes into a record
// that `berm audit` shows and verifies.
//
// A program that uses this package needs berm to be installed and on PATH, or else what
// `make build` puts in bin/ beside its own executable. With [Options.Server] it needs none of that.
//
// The package trusts its caller. What comes from a sandbox, whether output or
// files, is untrusted.
package berm
