package kube

import (
	"encoding/json"

	"weave-cni/internal/agent/cluster"
)

const (
	annotationVersion = 1
	// maxAnnotationSize is more than an agent writes with all the blocks that it may have.
	maxAnnotationSize = 64 << 10
)

type storedHolding struct {
	Version int `json:"version"`
	cluster.Holding
}

type storedTestimony struct {
	Version int               `json:"version"`
	Peers   cluster.Testimony `json:"peers"`
}

// parseHolding returns the zero holding for text that it does not understand.
func parseHolding(text string) cluster.Holding {
	var stored storedHolding
	if !parseAnnotation(text, &stored) || stored.Version != annotationVersion {
		return cluster.Holding{}
	}
	return stored.Holding
}

func parseTestimony(text string) cluster.Testimony {
	var stored storedTestimony
	if !parseAnnotation(text, &stored) || stored.Version != annotationVersion {
		return nil
	}
	return stored.Peers
}

func parseAnnotation(text string, into any) bool {
	return text != "" && len(text) <= maxAnnotationSize && json.Unmarshal([]byte(text), into) == nil
}

// holdingAnnotation returns nil, which in a patch removes the annotation, if there is no holding.
func holdingAnnotation(h cluster.Holding) *string {
	if h.Serial == 0 {
		return nil
	}
	return annotation(storedHolding{annotationVersion, h})
}

func testimonyAnnotation(t cluster.Testimony) *string {
	if len(t) == 0 {
		return nil
	}
	return annotation(storedTestimony{annotationVersion, t})
}

func annotation(value any) *string {
	text, _ := json.Marshal(value) // strings, numbers and prefixes always encode
	return new(string(text))
}
