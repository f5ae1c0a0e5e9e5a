{#- A component's flags: a map up to v1beta3, a list from v1beta4. -#}
{% macro of(flags) -%}
{%- for (name, value) in flags.iter() %}
{%- if *api == KubeadmApi::V1beta4 %}
    - {name: {{ name|quote }}, value: {{ value|quote }}}
{%- else %}
    {{ name|quote }}: {{ value|quote }}
{%- endif %}
{%- endfor %}
{%- endmacro %}
