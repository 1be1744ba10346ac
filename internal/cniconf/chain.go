package cniconf

import (
	"path/filepath"
	"slices"
)

// An Attachment takes one container through a configuration's plugins, as a runtime would.
type Attachment struct {
	Config             *Config
	BinDir             string
	ContainerID, Netns string
	Env                []string
	Result             []byte // of the last plugin

	called []Object // the plugins that need a DEL
}

// A CallError is one plugin's failure.
type CallError struct {
	Plugin, Verb string
	Err          error
}

func (e CallError) Error() string { return e.Err.Error() }
func (e CallError) Unwrap() error { return e.Err }

// Add stops at the first plugin that fails. Call Del afterwards in either case.
func (a *Attachment) Add() error {
	for _, plugin := range a.Config.Plugins {
		a.called = append(a.called, plugin)
		var err error
		if a.Result, err = a.call("ADD", plugin); err != nil {
			return err
		}
	}
	return nil
}

// Del calls every plugin that Add did, and returns the errors of those that fail.
func (a *Attachment) Del() (errs []error) {
	for _, plugin := range slices.Backward(a.called) {
		if _, err := a.call("DEL", plugin); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func (a *Attachment) call(verb string, plugin Object) ([]byte, error) {
	env := []string{"CNI_CONTAINERID=" + a.ContainerID, "CNI_NETNS=" + a.Netns, "CNI_IFNAME=eth0", "CNI_ARGS=", "CNI_PATH=" + a.BinDir}
	output, err := Run(filepath.Join(a.BinDir, plugin.Text("type")), verb, a.Config.Request(plugin, a.Result), append(env, a.Env...)...)
	if err != nil {
		return nil, CallError{plugin.Text("type"), verb, err}
	}
	return output, nil
}
