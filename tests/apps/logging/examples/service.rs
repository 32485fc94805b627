quaycat::export_service!(logging::service);
