package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// A delegate is another IPAM plugin. We run it ourselves: the library's invoke
// package links OpenTelemetry, whose start-up every pod would pay for.
type delegate struct {
	*call
	name      string
	requested requested
}

func (d *delegate) configure(req requested) error {
	d.requested = req
	_, err := d.path()
	return err
}

func (d *delegate) fillSegment(*node.Segment) error { return nil }

func (d *delegate) avoidForeignPods(netutil.Link) error { return nil }

func (d *delegate) delegated() bool  { return true }
func (d *delegate) storeTag() string { return "-" }

func (d *delegate) acquire(ipam.Link, []netip.Addr) (allocation, error) {
	output, err := d.run("ADD")
	if err != nil {
		return allocation{}, err
	}
	doc, err := decode(output)
	if err != nil {
		return allocation{}, errorf(types.ErrDecodingFailure, "IPAM plugin %q printed %.200q, which is not a result", d.name, output)
	}
	alloc := parseResult(doc).allocation
	if err := doc.err(); err != nil {
		return alloc, fmt.Errorf("the result of IPAM plugin %q: %w", d.name, err)
	}
	if len(alloc.addresses) == 0 {
		return alloc, fmt.Errorf("IPAM plugin %q gave no address; check its configuration", d.name)
	}
	for i, addr := range d.requested.addrs {
		if !slices.Contains(alloc.addrs(), addr) {
			return alloc, fmt.Errorf("%s: address %s %w: IPAM plugin %q gave %v",
				d.requested.sources[i], addr, ipam.ErrBadRequest, d.name, alloc.addrs())
		}
	}
	return alloc, nil
}

func (d *delegate) release() error                                { return d.runVerb("DEL") }
func (d *delegate) check([]netip.Addr) error                      { return d.runVerb("CHECK") }
func (d *delegate) collectGarbage(map[ipam.Attachment]bool) error { return d.runVerb("GC") }
func (d *delegate) ready() error                                  { return d.runVerb("STATUS") }

func (d *delegate) runVerb(command string) error {
	_, err := d.run(command)
	return err
}

func (d *delegate) path() (string, error) {
	for _, dir := range filepath.SplitList(d.getenv("CNI_PATH")) {
		path, err := filepath.Abs(filepath.Join(dir, d.name))
		if info, statErr := os.Stat(path); dir != "" && err == nil && statErr == nil && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", errorf(types.ErrInvalidNetworkConfig, "ipam.type %.100q: no such plugin in CNI_PATH %q; install it, or leave ipam.type out",
		d.name, d.getenv("CNI_PATH"))
}

func (d *delegate) run(command string) ([]byte, error) {
	const busyRetries, busyPause = 50, 100 * time.Millisecond
	path, err := d.path()
	if err != nil {
		return nil, err
	}
	for retries := 0; ; retries++ {
		cmd := exec.Command(path)
		cmd.Env = append(os.Environ(), "CNI_COMMAND="+command)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(bytes.TrimPrefix(d.stdin, []byte(byteOrderMark))), os.Stderr
		output, err := cmd.Output()
		switch {
		case err == nil:
			return output, nil
		case errors.Is(err, syscall.ETXTBSY) && retries < busyRetries: // the plugin is being upgraded in place
			time.Sleep(busyPause)
		default:
			return nil, d.wrapFailure(command, output, err)
		}
	}
}

// wrapFailure keeps the IPAM plugin's own error code and message.
func (d *delegate) wrapFailure(command string, output []byte, err error) error {
	var reported types.Error
	if json.Unmarshal(output, &reported) == nil && reported.Code != 0 {
		return errorf(reported.Code, "IPAM plugin %q: %w", d.name, &reported)
	}
	return errorf(types.ErrInternal, "IPAM plugin %q failed at %s: %w, and printed %.200q",
		d.name, command, err, strings.TrimSpace(string(output)))
}
