{{/* The settings, Deployment and Service of one publisher, or of the registry. */}}
{{- define "cdc.instance" }}
{{- $values := .root.Values }}
{{- $name := printf "%s-%s" .root.Release.Name (.name | replace "_" "-") }}
{{- if gt (len $name) 63 }}{{ fail (printf "%s is longer than the 63 characters that Kubernetes takes" $name) }}{{ end }}
{{- $labels := dict "app.kubernetes.io/name" .root.Chart.Name "app.kubernetes.io/instance" .root.Release.Name "app.kubernetes.io/component" .name | toJson }}
{{- $settings := mergeOverwrite (deepCopy .settings) (dict "name" .name "http" (dict "listen" "0.0.0.0:8686")) }}
{{- /* Helm reads every number as a fraction. */}}
{{- $text := regexReplaceAll "(?m)= (\\d+)\\.0$" (toToml $settings) "= ${1}" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}, labels: {{ $labels }}}
data:
  cdcPublisher.toml: {{ $text | toJson }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  selector: {{ $labels }}
  ports: [{name: http, port: 8686, targetPort: http}]
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ $labels }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  replicas: {{ int .replicas }}
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {{ merge (dict "checksum/settings" (sha256sum $text)) (eq .command "start" | ternary $values.podAnnotations dict) | toJson }}
    spec:
      {{- with $values.serviceAccountName }}
      serviceAccountName: {{ . | quote }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ $values.image.pullSecrets | toJson }}
      nodeSelector: {{ $values.nodeSelector | toJson }}
      tolerations: {{ $values.tolerations | toJson }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ $labels }}}}
      securityContext:
        {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: cdc-publisher
          image: {{ printf "%s:%v" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
          args: [{{ .command }}]
          ports: [{name: http, containerPort: 8686}]
          {{- if eq .command "start" }}
          {{- $scheme := dig "http" "cert_file" "" $settings | empty | ternary "HTTP" "HTTPS" }}
          livenessProbe: {httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}, timeoutSeconds: 5}
          {{- else }}
          readinessProbe: {tcpSocket: {port: http}}
          {{- end }}
          resources: {{ .resources | toJson }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /var/lib/cdcPublisher/conf, readOnly: true}
            - {name: secrets, mountPath: /var/lib/cdcPublisher/secrets, readOnly: true}
            - {name: state, mountPath: /var/lib/cdcPublisher/checkpoint}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        - {name: secrets, secret: {secretName: {{ .secret | quote }}, defaultMode: 0440, optional: {{ ne .command "start" }}}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
{{- end }}
