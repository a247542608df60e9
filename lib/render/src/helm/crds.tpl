{{- /* Helm's release record leaves subcharts out, and only Helm knows which of them are enabled. */ -}}
{{- define "fleet-rs.crds" }}
  {{- range $path, $content := .chart.Files }}
    {{- if regexMatch "^crds/.*\\.(?i:ya?ml|json)$" $path }}
# crd {{ printf "%s/%s" $.path $path | b64enc }} {{ toString $content | b64enc }}
    {{- end }}
  {{- end }}
  {{- range $name, $subchart := .chart.Subcharts }}
    {{- template "fleet-rs.crds" dict "chart" $subchart "path" (printf "%s/charts/%s" $.path $name) }}
  {{- end }}
{{- end }}
{{- template "fleet-rs.crds" dict "chart" . "path" .Chart.Name }}
