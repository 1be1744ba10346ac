// Package config reads the agent's environment variables, including those of Weave Net.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/usertext"
)

// A Config is the agent's settings.
type Config struct {
	Node              string
	Ranges            []netip.Prefix // at most one for each family, IPv4 first
	PreviousRanges    []netip.Prefix // in which pods may still have addresses
	FixedRanges       []netip.Prefix // the parts of Ranges for fixed addresses
	MoveFrom          string         // the network that this agent runs beside, or ""
	MTU               int            // 0 to detect it
	Hairpin           bool
	MasqueradeToLocal bool
	EnforcePolicy     bool
	IPTables          string // "nft", "legacy", or "" for the host's own
	BlockGrace        time.Duration
	Port              uint16 // WireGuard's UDP port; VXLAN has the next
	DirectRouting     bool
	Encryption        Encryption
	Multicast         Multicast

	HTTPAddr, StatusAddr, MetricsAddr string // "" for none

	// Notes are for the log: a line for each variable that has no effect, or a surprising one.
	Notes []string
}

// Load reads variables in the form of [os.Environ]. Its error names every one that is wrong.
func Load(environ []string) (Config, error) {
	e := environment{values: map[string]string{}, read: map[string]bool{}}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		e.values[name] = value
	}
	hostname, _ := os.Hostname() // as the kubelet does; a wrong name shows as a missing Node
	c := Config{
		Node:              strings.ToLower(cmp.Or(e.get("HOSTNAME"), hostname)),
		Ranges:            e.ranges(),
		Hairpin:           e.boolean("HAIRPIN_MODE", true),
		MasqueradeToLocal: !e.onUnlessZero("NO_MASQ_LOCAL"),
		EnforcePolicy:     e.onUnlessZero("EXPECT_NPC"),
		IPTables:          e.backEnd(),
		BlockGrace:        e.duration("WEAVE_BLOCK_GRACE", time.Hour),
		Port:              e.port(),
		DirectRouting:     e.boolean("WEAVE_DIRECT_ROUTING", false),
		Encryption:        e.encryption(),
		Multicast:         e.multicast(),
		HTTPAddr:          e.address("WEAVE_HTTP_ADDR", "127.0.0.1:6784"),
		StatusAddr:        e.address("WEAVE_STATUS_ADDR", ""),
		MetricsAddr:       e.address("WEAVE_METRICS_ADDR", "0.0.0.0:6782"),
	}
	c.PreviousRanges, c.FixedRanges, c.MTU = e.previousRanges(c.Ranges), e.fixedRanges(c.Ranges), e.mtu(c.MinMTU())
	c.MoveFrom = e.moveFrom(c)
	c.DirectRouting = c.DirectRouting && c.MoveFrom == "" // the agents that follow turn it on
	if c.DirectRouting && c.Encryption.Mode == api.EncryptionRequired && len(c.Encryption.Trusted) == 0 {
		c.DirectRouting = false
		e.notes = append(e.notes, "WEAVE_DIRECT_ROUTING has no effect: every peer needs encryption, with no WEAVE_TRUSTED_SUBNETS")
	}
	e.noteUnused()
	c.Notes = e.notes
	return c, errors.Join(e.errs...)
}

// MinMTU returns the smallest MTU that the ranges' IP versions allow.
func (c Config) MinMTU() int {
	if slices.ContainsFunc(c.Ranges, func(r netip.Prefix) bool { return r.Addr().Is6() }) {
		return 1280
	}
	return 576
}

// RangeText returns the ranges in the form of IPALLOC_RANGE.
func (c Config) RangeText() string { return usertext.Join(c.Ranges, ",") }

// AllRanges returns the ranges, and then the previous ones.
func (c Config) AllRanges() []netip.Prefix { return slices.Concat(c.Ranges, c.PreviousRanges) }

type environment struct {
	values map[string]string
	read   map[string]bool
	errs   []error
	notes  []string
}

func (e *environment) get(name string) string {
	e.read[name] = true
	return strings.Trim(e.values[name], " \t\r\n\"'")
}

func (e *environment) invalid(name, problem string) {
	e.errs = append(e.errs, fmt.Errorf("%s=%.100q %s", name, e.values[name], problem))
}

func (e *environment) mtu(least int) int {
	const name, most = "WEAVE_MTU", settings.MaxMTU - 70
	mtu, err := strconv.Atoi(cmp.Or(e.get(name), "0"))
	if err != nil || (mtu != 0 && (mtu < least || mtu > most)) {
		e.invalid(name, fmt.Sprintf("must be a number from %d to %d; leave it out to have it detected", least, most))
	}
	return mtu
}

func (e *environment) port() uint16 {
	const name, most = "WEAVE_PORT", 1<<16 - 2
	if strings.Contains(e.values[name], "://") { // the kubelet sets this for a Service named weave
		delete(e.values, name)
	}
	source, text := e.variableOrFlag(name, "port")
	port, err := strconv.Atoi(cmp.Or(text, strconv.Itoa(cluster.DefaultPort)))
	if err != nil || port < 1 || port > most {
		e.errs = append(e.errs, fmt.Errorf("%s=%.100q must be a UDP port from 1 to %d; VXLAN takes the next one", source, text, most))
	}
	return uint16(port)
}

func (e *environment) moveFrom(c Config) string {
	const name = "WEAVE_MIGRATE_FROM"
	network := strings.ToLower(e.get(name))
	switch {
	case network != "" && network != api.WeaveNet && network != api.Flannel:
		e.invalid(name, "must be weave-net or flannel")
	case network != "" && !cluster.RangeOfFamily(c.Ranges, netip.IPv4Unspecified()).IsValid():
		e.invalid(name, "needs an IPv4 range in IPALLOC_RANGE")
	case network == api.WeaveNet && c.Port != cluster.DefaultPort:
		e.invalid(name, "needs the default WEAVE_PORT; change the port once the move is over")
	}
	return network
}

func (e *environment) boolean(name string, fallback bool) bool {
	on, err := strconv.ParseBool(cmp.Or(strings.ToLower(e.get(name)), strconv.FormatBool(fallback)))
	if err != nil {
		e.invalid(name, "must be true or false, or 1 or 0")
	}
	return on
}

// onUnlessZero treats every value but "0" as on, as Weave Net does, so that no cluster loses its policies by moving to us.
func (e *environment) onUnlessZero(name string) bool {
	value := e.get(name)
	if !slices.Contains([]string{"", "0", "1", "true"}, value) {
		e.notes = append(e.notes, fmt.Sprintf("%s=%.100q counts as 1: only 0 turns it off", name, value))
	}
	return value != "0"
}

func (e *environment) backEnd() string {
	const name = "IPTABLES_BACKEND"
	backEnd := strings.ToLower(e.get(name))
	if backEnd != "" && backEnd != "nft" && backEnd != "legacy" {
		e.invalid(name, "must be nft or legacy; leave it out to use the host's own")
	}
	return backEnd
}

func (e *environment) duration(name string, fallback time.Duration) time.Duration {
	d, err := time.ParseDuration(cmp.Or(e.get(name), fallback.String()))
	if err != nil || d < time.Second || d > 365*24*time.Hour {
		e.invalid(name, "must be a time from 1s to a year, like 30m or 2h")
	}
	return d
}

func (e *environment) address(name, fallback string) string {
	address := cmp.Or(e.get(name), fallback)
	_, port, err := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	if address != "" && (err != nil || portErr != nil) {
		e.invalid(name, "must be an address and a port, like 127.0.0.1:6784")
	}
	return address
}
