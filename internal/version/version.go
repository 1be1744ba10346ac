// Package version names this build.
package version

import "runtime/debug"

const unknown = "devel"

// Version is set by the Makefile, from git. Read it through [String].
var Version = unknown

// String returns the Makefile's version, or else the one that go build or go install took from git.
func String() string {
	if Version != unknown {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return unknown
}
