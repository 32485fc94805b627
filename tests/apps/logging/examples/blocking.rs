quaycat::export_app!(|| logging::app(|_| ()));
