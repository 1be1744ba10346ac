package manifest

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"weave-cni/internal/api"
)

// The variables of a move, and of a change of range.
const (
	MoveVariable     = "WEAVE_MIGRATE_FROM"
	PreviousVariable = "WEAVE_PREVIOUS_RANGE"
)

func moveVariables(network string) []corev1.EnvVar {
	return []corev1.EnvVar{
		{Name: "WEAVE_HTTP_ADDR", Value: api.MoveHTTPAddr}, {Name: "WEAVE_METRICS_ADDR", Value: api.MoveMetricsAddr},
		{Name: MoveVariable, Value: network},
	}
}

// AfterMove returns the settings without those that only the agents of a move have.
func (s Settings) AfterMove() Settings {
	s.Env = slices.DeleteFunc(slices.Clone(s.Env), func(v corev1.EnvVar) bool {
		return slices.ContainsFunc(moveVariables(""), func(own corev1.EnvVar) bool { return own.Name == v.Name })
	})
	return s
}

// MoveObjects are Objects under the name of the move, since Weave Net has ours. The DaemonSet is the last.
func MoveObjects(s Settings, network string) []*unstructured.Unstructured {
	objects := Objects(s.With(Settings{Env: moveVariables(network)}))
	for _, object := range objects {
		if object.GetName() == api.AppName {
			rename(object.Object)
		}
		if object.GetKind() == "Role" {
			object.Object["rules"] = append(object.Object["rules"].([]any), map[string]any{
				"apiGroups": []any{""}, "resources": []any{"configmaps"}, "resourceNames": []any{api.MoveName},
				"verbs": []any{"list", "watch"},
			})
		}
	}
	return objects
}

// JoinPolicy returns the admission policy that has flannel wait for our agent on a node that joins.
func JoinPolicy() []*unstructured.Unstructured { return read("chart/flannel-join.yaml") }

func rename(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			rename(item)
		}
	case map[string]any:
		for key, item := range value {
			if item == api.AppName && (key == "name" || key == "serviceAccountName") {
				value[key] = api.MoveName
			}
			rename(item)
		}
	}
}

// Order returns the ConfigMap that tells the agents how far to go. through may be empty.
func Order(step, through, attempt string) *corev1.ConfigMap {
	data := map[string]string{api.MoveVersionKey: "1", api.MoveStepKey: step, api.MoveThroughKey: through, api.MoveAttemptKey: attempt}
	maps.DeleteFunc(data, func(_, value string) bool { return value == "" })
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: api.MoveName, Namespace: api.Namespace, Labels: map[string]string{"name": api.MoveName}},
		Data:       data,
	}
}

// Password returns our Secret, labelled so that a rollback knows whose it is.
func Password(password []byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: SecretName, Namespace: api.Namespace, Labels: map[string]string{"name": api.MoveName}},
		Data:       map[string][]byte{SecretKey: password},
	}
}

// Reference names an object that is only to be deleted.
func Reference(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name},
	}}
}
