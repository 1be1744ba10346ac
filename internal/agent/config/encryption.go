package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/api"
)

const (
	passwordVariable = "WEAVE_PASSWORD"
	previousVariable = "WEAVE_PREVIOUS_PASSWORD"
	modeVariable     = "WEAVE_ENCRYPTION"

	maxTrustedSubnets = 64
)

// PasswordVariables returns the names of the variables that no other program should inherit.
func PasswordVariables() []string { return []string{passwordVariable, previousVariable} }

// A Secret is text that fmt and slog do not print.
type Secret string

func (Secret) String() string { return "(hidden)" }

// GoString implements [fmt.GoStringer].
func (s Secret) GoString() string { return s.String() }

// Encryption is the settings for it.
type Encryption struct {
	Mode      string   // required, optional or off; "" if there is neither a password nor a mode
	Passwords []Secret // the current one, then any previous one
	Trusted   []netip.Prefix
}

// IsOn reports whether the node is to encrypt. It may lack the password for that.
func (e Encryption) IsOn() bool {
	return e.Mode == api.EncryptionRequired || e.Mode == api.EncryptionOptional
}

func (e *environment) encryption() Encryption {
	c := Encryption{Mode: strings.ToLower(e.get(modeVariable)), Trusted: e.trustedSubnets()}
	current, previous := e.password(passwordVariable), e.password(previousVariable)
	if current != "" || previous != "" {
		c.Mode = cmp.Or(c.Mode, api.EncryptionRequired)
	}
	if current != "" {
		c.Passwords = []Secret{current}
		if previous != "" && previous != current {
			c.Passwords = append(c.Passwords, previous)
		}
	}
	if !c.IsOn() && c.Mode != api.EncryptionOff && c.Mode != "" {
		e.invalid(modeVariable, "must be required, optional or off")
	}
	return c
}

// password drops the spaces and newlines that a file or a terminal adds. Quotes are a part of it.
func (e *environment) password(name string) Secret {
	e.read[name] = true
	password := strings.TrimSpace(strings.TrimPrefix(e.values[name], "\ufeff"))
	if password == "" && e.values[name] != "" {
		e.errs = append(e.errs, fmt.Errorf("%s has only spaces or newlines; give it a password, or remove it", name))
	}
	return Secret(password)
}

func (e *environment) trustedSubnets() (subnets []netip.Prefix) {
	source, text := e.variableOrFlag("WEAVE_TRUSTED_SUBNETS", "trusted-subnets")
	items := listItems(text)
	if len(items) > maxTrustedSubnets {
		e.errs = append(e.errs, fmt.Errorf("%s has %d subnets, and may have %d; merge some", source, len(items), maxTrustedSubnets))
		return nil
	}
	for _, item := range items {
		subnet, err := netip.ParsePrefix(item)
		if err != nil {
			e.errs = append(e.errs, fmt.Errorf("%s has %.100q, which is no subnet; write them like 10.0.2.0/24,10.0.3.0/24", source, item))
		}
		subnets = append(subnets, subnet.Masked())
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	return slices.Compact(subnets)
}
