// Package version names this build.
package version

// Version is set by the Makefile, from git.
var Version = "devel"
