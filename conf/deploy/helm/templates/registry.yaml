{{- if and .Values.registry.enabled (not (dig "registry" "url" "" .Values.settings)) }}
{{- /* It reads no database, and so gets no login to one. */}}
{{- $settings := merge (dict "reader" (dict "url" "postgres://unused")) (deepCopy (pick .Values.settings "connector" "registry" "http" "log")) }}
{{- $own := dict "root" $ "name" "registry" "command" "registry" "settings" $settings "replicas" .Values.registry.replicas }}
{{- include "cdc.instance" (merge $own (pick .Values "secret" "resources")) }}
{{- end }}
