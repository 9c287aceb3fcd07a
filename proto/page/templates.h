// The pages' Mustache templates, which BUILD embeds from the .html files of this folder.
#pragma once

namespace muster::page {

extern const char* const kJobTemplate;
extern const char* const kOverviewTemplate;

}  // namespace muster::page
