// Package deploy holds the manifests, for the programs that install them.
package deploy

import "embed"

// Files has weave-net.yaml, admission-policy.yaml, chart/presets.yaml and chart/flannel-join.yaml.
//
//go:embed weave-net.yaml admission-policy.yaml chart/presets.yaml chart/flannel-join.yaml
var Files embed.FS
